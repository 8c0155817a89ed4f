"""Any number of rows, on any devices, reduced to a few thousand cells."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxposi.inference.fitting.cells import Cells, as_cells, cell_means, lattice_totals, occupied
from jaxposi.inference.fitting.shards import leading_array, local_shards
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array, eager_float64, uses_jax

_EXACT_ROWS = 2**12
_HOST_CHUNK = 2**18
_DEVICE_CHUNK = 2**22
_LATTICE = 2**19
_MOST_CELLS = 2**16


@jax.jit(static_argnames=("inside", "by_se", "size"))
def _totals_on_device(rows: list[Array], start: Array, *, inside: bool, by_se: bool, size: int) -> Cells:
    """The totals over `size` rows from `start`, or as many as are left."""
    shape = np.broadcast_shapes(*(row.shape for row in rows))
    flat = [jnp.broadcast_to(row, shape).reshape(-1) for row in rows]
    first = jnp.minimum(start, len(flat[0]) - size)
    b, *others = (jax.lax.dynamic_slice_in_dim(row, first, size) for row in flat)
    b = jnp.where(jnp.arange(size) >= start - first, b, np.nan)
    return lattice_totals(as_cells(b, *others, inside=inside, by_se=by_se), inside, _LATTICE)


class Bins:
    """Collects rows batch by batch, in bounded memory. A small table is kept row by row.

    Args:
        by_se: Whether se matters, as it does for a prior in effect units.
        inside: Whether the rules select the inside of an interval.
    """

    def __init__(self, *, by_se: bool, inside: bool = False) -> None:
        self.by_se, self.inside = by_se, inside
        self._parts = [Cells(*np.zeros((len(Cells._fields), 0)))]
        self._across_processes = False

    def add(self, b: Array, se: Array, rule: Rule) -> None:
        rows = [b, se, *rule.bounds()]
        if not uses_jax(rows):
            self._add_from_host(rows)
            return
        lead = leading_array(rows)
        self._across_processes |= lead.ndim > 0 and not lead.is_fully_addressable
        with eager_float64():
            for shard in local_shards(rows):
                self._add_from_device(shard)

    def cells(self) -> Cells:
        """All that was added. If the rows span processes, every process must call this."""
        cells = self._merged()
        if self._across_processes:
            with eager_float64():
                padded = np.pad(np.stack(cells), ((0, 0), (0, _MOST_CELLS - len(cells.rows))))
                gathered = multihost_utils.process_allgather(padded)
            self._parts, self._across_processes = [occupied(Cells(*part)) for part in gathered], False
            cells = self._merged()
        return cells

    def _add_from_device(self, rows: list[Array]) -> None:
        total = int(np.prod(np.broadcast_shapes(*map(np.shape, rows))))
        if total <= _EXACT_ROWS or not uses_jax(rows):
            self._add_from_host(jax.device_get(rows))
            return
        device = leading_array(rows).device
        # Each chunk sends a whole lattice to the host, which only an accelerator needs to ration.
        size = min(total, _DEVICE_CHUNK // 4 if jax.default_backend() == "cpu" else _DEVICE_CHUNK)
        rows = jax.device_put([row if uses_jax(row) else np.asarray(row, float) for row in rows], device)
        for start in range(0, total, size):
            totals = _totals_on_device(
                rows, jax.device_put(start, device), inside=self.inside, by_se=self.by_se, size=size
            )
            self._keep(cell_means(jax.device_get(totals)))

    def _add_from_host(self, rows: list[Array]) -> None:
        rows = list(np.broadcast_arrays(*rows))
        flat = [row.reshape(-1) if row.ndim <= 1 else row.flat for row in rows]
        for start in range(0, rows[0].size, _HOST_CHUNK):
            with np.errstate(over="ignore"):
                chunk = (row[start : start + _HOST_CHUNK] for row in flat)
                cells = as_cells(*chunk, inside=self.inside, by_se=self.by_se)
            self._keep(self._binned(cells, _LATTICE) if len(cells.rows) > _EXACT_ROWS else occupied(cells))

    def _keep(self, cells: Cells) -> None:
        self._parts.append(cells)
        if sum(len(part.rows) for part in self._parts) > 16 * _MOST_CELLS:
            self._merged()

    def _binned(self, cells: Cells, size: int) -> Cells:
        return cell_means(lattice_totals(cells, self.inside, size))

    def _merged(self) -> Cells:
        joined = cells = Cells(*map(np.concatenate, zip(*self._parts, strict=True)))
        size = _LATTICE
        while len(cells.rows) > (_EXACT_ROWS if size == _LATTICE else _MOST_CELLS):
            cells, size = self._binned(joined, size), size // 2
        self._parts = [cells]
        return cells

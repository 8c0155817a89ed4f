"""Any number of rows, on any devices, reduced to a few thousand weighted cells.

Under a prior that is symmetric about zero, a row counts only through z², its se and its two bounds.
A cell holds the means of those, in the form in which a normal log density is linear, so what is
lost is of second order in the cell's width.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array, array_module, eager_float64, uses_jax

MOST_STRAYS = 0.05
"""The share of rows that may be far from passing a rule that all are said to have passed."""

_EXACT_ROWS = 2**12
_HOST_CHUNK = 2**18
_DEVICE_CHUNK = 2**22
_LATTICE = 2**19
_MOST_CELLS = 2**16
_HUGE = 1e30


class Cells(NamedTuple):
    """Rows or groups of rows, mirrored so that each lies by its upper bound.

    Attributes:
        rows: The number of rows.
        z_square: The mean of z².
        log_se: The mean of log se.
        upper: The mean signed square of the rule's upper bound.
        lower: The same of minus the lower bound.
        strays: How many of the rows are further from being selected than rounding can explain.
    """

    rows: Array
    z_square: Array
    log_se: Array
    upper: Array
    lower: Array
    strays: Array


def signed_root(square: Array) -> Array:
    xp = array_module(square)
    return xp.sign(square) * xp.sqrt(abs(square))


def admitting_bounds(
    z: Array, lower: Array, upper: Array, inside: bool, margin: float = 0.0
) -> tuple[Array, Array, Array]:
    """The bounds moved to select z, by its shortfall and that `margin` more; and the shortfall.

    Published numbers are rounded, so a row that is known to have passed may seem to fall short.
    """
    xp = array_module(z)
    depth = xp.minimum(z - lower, upper - z)
    shortfall = xp.maximum(-depth if inside else depth, 0)
    move = (1 + margin) * shortfall
    move = -move if inside else xp.minimum(move, (upper - lower) / 2)
    return lower + move, upper - move, shortfall


def is_far_short(shortfall: Array, z: Array) -> Array:
    """Whether z misses a bound by more than rounding can explain."""
    return (shortfall > abs(z) / 2) & (shortfall > 0.3)


def _as_cells(b: Array, se: Array, lower: Array, upper: Array, *, inside: bool, by_se: bool) -> Cells:
    """A cell for each row. A row that cannot be used has a count of zero."""
    xp = array_module(b)
    b, se, lower, upper = (value.astype(np.float64) for value in (b, se, lower, upper))
    empty = lower == upper if inside else (lower == -np.inf) & (upper == np.inf)
    usable = xp.isfinite(b) & xp.isfinite(se) & (se > 0) & (lower <= upper) & ~empty
    se = xp.where(usable, se, 1)
    z, lower, upper = (xp.clip(xp.where(usable, value, 0), -_HUGE, _HUGE) for value in (b / se, lower, upper))
    # With no margin, the short rows would pile up exactly on their bounds, which only nulls do.
    lower, upper, shortfall = admitting_bounds(z, lower, upper, inside, margin=0.75)
    mirrored = lower + upper > 0 if inside else abs(z - lower) < abs(z - upper)
    upper, lower = xp.where(mirrored, -lower, upper), xp.where(mirrored, upper, -lower)
    strays = is_far_short(shortfall, z)
    log_se = xp.log(se) if by_se else xp.zeros_like(z)
    return Cells(usable * 1.0, z * z, log_se, upper * abs(upper), lower * abs(lower), strays * 1.0)


def _coordinates(cells: Cells, inside: bool) -> list[Array]:
    """Axes along which a row's log likelihood bends little over a step of one."""
    xp = array_module(cells)
    # Just past a high threshold, the likelihood turns on how far past it the row is.
    excess = xp.sqrt(abs(cells.z_square - xp.maximum(-cells.upper if inside else cells.upper, 0)))
    upper, lower = (xp.clip(xp.arcsinh(signed_root(square)), -8, 8) for square in (cells.upper, cells.lower))
    return [xp.arcsinh(excess / 4) * 80, cells.log_se * 16, upper * 50, (lower - upper) * 20]


def _totals(cells: Cells, inside: bool, size: int) -> Cells:
    """Sums over a lattice of `size` cells, which is widened if the rows span more than that."""
    xp = array_module(cells)
    used = cells.rows > 0
    offsets = [xp.where(used, x - xp.where(used, x, np.inf).min(), 0) for x in _coordinates(cells, inside)]
    # A compiler may round x twice in two ways, and a row with a negative index would be dropped.
    offsets = [xp.maximum(offset, 0) for offset in offsets]
    spans = xp.stack([offset.max() for offset in offsets])
    widths = 1.1 ** xp.arange(100.0)
    width = widths[xp.argmax((xp.floor(spans / widths[:, None]) + 2).prod(1) <= size)]
    index = 0.0
    for offset, span in zip(offsets, spans, strict=True):
        index = index * (xp.floor(span / width) + 2) + xp.floor(offset / width)
    index = xp.asarray(index).astype(np.int32)
    terms = [cells.rows, *(cells.rows * mean for mean in cells[1:-1]), cells.strays]
    if xp is np:
        return Cells(*(np.bincount(index, term) for term in terms))
    return Cells(*(jax.ops.segment_sum(term, index, size) for term in terms))


def _means(totals: Cells) -> Cells:
    count, *sums, strays = _occupied(totals)
    return Cells._make([count, *(total / count for total in sums), strays])


def _occupied(cells: Cells) -> Cells:
    used = np.flatnonzero(cells.rows)
    return Cells(*(field[used] for field in cells))


@jax.jit(static_argnames=("inside", "by_se", "size"))
def _totals_on_device(rows: list[Array], start: Array, *, inside: bool, by_se: bool, size: int) -> Cells:
    """The totals over `size` rows from `start`, or as many as are left."""
    shape = np.broadcast_shapes(*(row.shape for row in rows))
    flat = [jax.numpy.broadcast_to(row, shape).reshape(-1) for row in rows]
    first = jax.numpy.minimum(start, len(flat[0]) - size)
    b, *others = (jax.lax.dynamic_slice_in_dim(row, first, size) for row in flat)
    b = jax.numpy.where(jax.numpy.arange(size) >= start - first, b, np.nan)
    return _totals(_as_cells(b, *others, inside=inside, by_se=by_se), inside, _LATTICE)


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
        with eager_float64():
            for shard in self._local_shards(rows):
                self._add_from_device(shard)

    def cells(self) -> Cells:
        """All that was added. If the rows span processes, every process must call this."""
        cells = self._merged()
        if self._across_processes:
            with eager_float64():
                padded = np.pad(np.stack(cells), ((0, 0), (0, _MOST_CELLS - len(cells.rows))))
                gathered = multihost_utils.process_allgather(padded)
            self._parts, self._across_processes = [_occupied(Cells(*part)) for part in gathered], False
            cells = self._merged()
        return cells

    def _local_shards(self, rows: list[Any]) -> Iterator[list[Array]]:
        """The rows that each of this process's devices holds, counting replicated rows once."""
        shape = np.broadcast_shapes(*map(np.shape, rows))
        lead = max((row for row in rows if isinstance(row, jax.Array)), key=lambda row: row.size)
        if lead.shape != shape:
            if lead.ndim == 0:  # only a parameter is on a device
                yield [row.addressable_data(0) if isinstance(row, jax.Array) else row for row in rows]
                return
            lead = jax.numpy.broadcast_to(lead, shape)
        self._across_processes |= not lead.is_fully_addressable

        def split(row: Any) -> list[Any]:
            if np.size(row) == 1:
                value = jax.device_get(row.addressable_data(0)) if isinstance(row, jax.Array) else row
                return [np.reshape(value, ())] * len(lead.addressable_shards)
            if not isinstance(row, jax.Array):
                return [np.broadcast_to(row, shape)[shard.index] for shard in lead.addressable_shards]
            row = row if row.shape == shape else jax.numpy.broadcast_to(row, shape)
            return [shard.data for shard in jax.device_put(row, lead.sharding).addressable_shards]

        for shard, *parts in zip(lead.addressable_shards, *map(split, rows), strict=True):
            if shard.replica_id == 0:
                yield parts

    def _add_from_device(self, rows: list[Array]) -> None:
        total = int(np.prod(np.broadcast_shapes(*map(np.shape, rows))))
        if total <= _EXACT_ROWS or not any(isinstance(row, jax.Array) and row.ndim for row in rows):
            self._add_from_host(jax.device_get(rows))
            return
        device = next(row.device for row in rows if isinstance(row, jax.Array) and row.ndim)
        size = min(total, _DEVICE_CHUNK)
        rows = jax.device_put(jax.tree.map(_as_real, rows), device)
        for start in range(0, total, size):
            totals = _totals_on_device(
                rows, jax.device_put(start, device), inside=self.inside, by_se=self.by_se, size=size
            )
            self._keep(_means(jax.device_get(totals)))

    def _add_from_host(self, rows: list[Array]) -> None:
        rows = list(np.broadcast_arrays(*rows))
        flat = [row.reshape(-1) if row.ndim <= 1 else row.flat for row in rows]
        for start in range(0, rows[0].size, _HOST_CHUNK):
            with np.errstate(over="ignore"):
                chunk = (row[start : start + _HOST_CHUNK] for row in flat)
                cells = _as_cells(*chunk, inside=self.inside, by_se=self.by_se)
            self._keep(self._binned(cells, _LATTICE) if len(cells.rows) > _EXACT_ROWS else _occupied(cells))

    def _keep(self, cells: Cells) -> None:
        self._parts.append(cells)
        if sum(len(part.rows) for part in self._parts) > 16 * _MOST_CELLS:
            self._merged()

    def _binned(self, cells: Cells, size: int) -> Cells:
        return _means(_totals(cells, self.inside, size))

    def _merged(self) -> Cells:
        joined = cells = Cells(*map(np.concatenate, zip(*self._parts, strict=True)))
        size = _LATTICE
        while len(cells.rows) > (_EXACT_ROWS if size == _LATTICE else _MOST_CELLS):
            cells, size = self._binned(joined, size), size // 2
        self._parts = [cells]
        return cells


def _as_real(value: Any) -> Array:
    return value if isinstance(value, jax.Array) else np.asarray(value, float)

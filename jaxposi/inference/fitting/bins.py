"""Any number of rows, on any devices, reduced to a few thousand cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.cells import (
    HUGE,
    Cells,
    Totals,
    binned,
    joined,
    lattice_totals,
    thinned,
    thinning,
)
from jaxposi.inference.fitting.observed import USUAL_CUTS, Observed
from jaxposi.inference.fitting.rough import TYPICAL_NODE, Ranges, UsualErrors
from jaxposi.inference.fitting.shards import leading_array, local_shards
from jaxposi.inference.fitting.shortfall import MOST_FAR_SHORT, admitting_bounds, is_far_short
from jaxposi.model.covariates import Categories, Columns
from jaxposi.model.rules import is_usable
from jaxposi.numerics.precision import Array, array_module, eager_float64, uses_jax

_EXACT_ROWS = 2**12
_HOST_CHUNK = 2**18
_DEVICE_CHUNK = 2**22
_LATTICE = 2**19
_MOST_CELLS = 2**15
_MOST_ROUGH_ROWS = 2**10
_MOST_LEVELS = 10**6


class _Extremes(NamedTuple):
    """What the means of cells would blur: the rows far from passing their rule, and the least |z| and |b|."""

    far_short: float = 0.0
    least_z: float = np.inf
    least_b: float = np.inf

    def plus(self, other: "_Extremes") -> "_Extremes":
        return _Extremes(self.far_short + float(other.far_short), *map(min, self[1:], map(float, other[1:])))


def _as_cells(b: Array, se: Array, *limits: Array, inside: bool) -> tuple[Cells, _Extremes]:
    """A cell for each row. A row that cannot be used has a count of zero."""
    xp = array_module(b)
    b, se, *bounds = (value.astype(np.float64) for value in (b, se, *limits))
    usable = is_usable(se, b=b)
    shortfall: Array = 0.0
    if len(bounds) == 2:
        lower, upper = bounds
        usable &= (lower <= upper) & ~(lower == upper if inside else (lower == -np.inf) & (upper == np.inf))
    elif bounds:
        usable &= bounds[0] >= 1
    se = xp.where(usable, se, 1)
    z, *bounds = (xp.clip(xp.where(usable, value, 0), -HUGE, HUGE) for value in (b / se, *bounds))
    if len(bounds) == 2:
        # With no margin, rows that fall short would sit exactly on their bounds, and look like nulls.
        *bounds, shortfall = admitting_bounds(z, bounds[0], bounds[1], inside, margin=0.75)
    none = xp.zeros((0, len(z)))
    least = (xp.min(abs(value), where=usable, initial=np.inf) for value in (z, b))
    extremes = _Extremes(is_far_short(shortfall, z).sum() if bounds else 0.0, *least)
    return Cells(usable * 1.0, z, xp.log(se), xp.stack(bounds) if bounds else none, none), extremes


@jax.jit(static_argnames=("inside", "size"))
def _totals_on_device(rows: list[Array], start: Array, cuts: Array, *, inside: bool, size: int) -> tuple:
    """The totals over `size` rows from `start`, or as many as are left."""
    shape = np.broadcast_shapes(*(row.shape for row in rows))
    flat = [jnp.broadcast_to(row, shape).reshape(-1) for row in rows]
    first = jnp.minimum(start, len(flat[0]) - size)
    b, *others = (jax.lax.dynamic_slice_in_dim(row, first, size) for row in flat)
    b = jnp.where(jnp.arange(size) >= start - first, b, np.nan)
    cells, extremes = _as_cells(b, *others, inside=inside)
    return lattice_totals(cells, cuts, _LATTICE), extremes


class Bins:
    """Collects rows batch by batch, in bounded memory. A small table is kept row by row.

    Args:
        cuts: Values of |z|, beside the usual ones, at which the rows' weights may jump.
        inside: Whether the rows' bounds select the inside of an interval.

    Attributes:
        levels: For each covariate, the code of each of its levels; or None if it is numeric.
    """

    def __init__(self, cuts: Floats | tuple[float, ...] = (), *, inside: bool = False) -> None:
        self.cuts, self.inside = np.union1d(USUAL_CUTS, np.abs(cuts)), inside
        self.levels: dict[str, dict[str, int] | None] = {}
        self._parts: list[Cells] = []
        self._rough: list[tuple[Cells, Floats]] = []
        self._extremes = _Extremes()
        self._across_processes = False

    def add(
        self, b: Array, se: Array, limits: tuple[Array, ...] = (), covariates: Columns | None = None
    ) -> None:
        """`limits` are a given rule's two bounds, or its number of tries."""
        rows = [b, se, *limits]
        if covariates or not uses_jax(rows):
            self._add_from_host(jax.device_get(rows), self._coded(covariates))
            return
        lead = leading_array(rows)
        self._across_processes |= lead.ndim > 0 and not lead.is_fully_addressable
        self._add_from_host([np.zeros(0)] * len(rows), [])  # for a process that holds only copies
        with eager_float64():
            for shard in local_shards(rows):
                self._add_from_device(shard)

    def add_rough(
        self, ranges: Ranges, limits: tuple[Floats, ...] = (), covariates: Columns | None = None
    ) -> None:
        """Rows known only roughly. Their ranges must lie within their `limits`."""
        size, is_known = len(ranges.least_z), ranges.least_b == ranges.most_b
        bounds, coded = (
            np.reshape([np.broadcast_to(x, size) for x in group], (-1, size))
            for group in (limits, self._coded(covariates))
        )
        # Until the nodes are known, `z` and `log_se` only give the order in which the rows are thinned.
        cells = Cells(np.ones(size), ranges.least_z, abs(ranges.most_b), np.clip(bounds, -HUGE, HUGE), coded)
        self._extremes = self._extremes.plus(
            _Extremes(0, ranges.least_z.min(), (is_known * abs(ranges.most_b)).min())
        )
        self._rough.append((cells, np.stack(ranges)))
        cells, stacked = joined([cells for cells, _ in self._rough]), np.hstack([x for _, x in self._rough])
        kept, rows = thinning(cells.rows, cells.z, cells.log_se, _MOST_ROUGH_ROWS)
        self._rough = [(cells.take(kept)._replace(rows=rows), stacked[:, kept])]

    def observed(self) -> Observed:
        """All that was added. If the rows span processes, every process must call this.

        Raises:
            ValueError: If there is no row, or many are far from passing their rule.
        """
        exact = self._merged()
        if self._across_processes:
            self._gather(exact)
            exact = self._merged()
        rough, stacked = self._rough[0] if self._rough else (exact.take(slice(0)), np.zeros((4, 0)))
        rows = exact.rows.sum() + rough.rows.sum()
        if rows == 0:
            raise ValueError("there is no row with a finite b and a positive se to fit a prior to")
        if self._extremes.far_short > MOST_FAR_SHORT * rows:
            raise ValueError(
                f"selection must be a rule that every row passed, but {self._extremes.far_short:,.0f} of "
                f"{rows:,.0f} rows are far from passing it"
            )
        nodes = UsualErrors.among(exact).nodes(Ranges(*stacked))
        rough = rough._replace(z=nodes.z[:, TYPICAL_NODE], log_se=nodes.log_se[:, TYPICAL_NODE])
        typical = joined([exact, rough])
        log_unit = float(typical.quantile(typical.log_se, 0.5))
        return Observed(
            exact, rough, nodes, self._extremes.least_z, self._extremes.least_b, self.cuts, log_unit
        )

    def _coded(self, covariates: Columns | None) -> list[Floats]:
        coded: list[Array] = []
        for name, column in (covariates or {}).items():
            levels = self.levels.setdefault(name, {} if isinstance(column, Categories) else None)
            if levels is not None:
                assert isinstance(column, Categories)
                codes = np.array([levels.setdefault(level, len(levels)) for level in column.levels], float)
                if len(levels) > _MOST_LEVELS:
                    raise ValueError(
                        f"the covariate {name!r} has over {_MOST_LEVELS:,} levels, as an identifier would"
                    )
                column = codes[column.codes]
            coded.append(column)
        return coded

    def _gather(self, cells: Cells) -> None:
        lines = np.pad(np.vstack(cells), ((0, 0), (0, _MOST_CELLS - len(cells.rows))))
        with eager_float64():
            parts, gathered = multihost_utils.process_allgather((lines, np.array(self._extremes)))
        self._parts = [Cells(part[0], part[1], part[2], part[3:], part[:0]).occupied() for part in parts]
        self._extremes, self._across_processes = (
            _Extremes(gathered[:, 0].sum(), *gathered[:, 1:].min(0)),
            False,
        )

    def _add_from_device(self, rows: list[Array]) -> None:
        total = int(np.prod(np.broadcast_shapes(*map(np.shape, rows))))
        if total <= _EXACT_ROWS or not uses_jax(rows):
            self._add_from_host(jax.device_get(rows), [])
            return
        device = leading_array(rows).device
        # Each chunk sends a whole lattice to the host, so an accelerator takes fewer and larger ones.
        size = min(total, _DEVICE_CHUNK // 4 if jax.default_backend() == "cpu" else _DEVICE_CHUNK)
        rows = [row if uses_jax(row) else np.asarray(row, float) for row in rows]
        for start in range(0, total, size):
            arguments = jax.device_put((rows, start, self.cuts), device)
            totals: Totals
            totals, extremes = jax.device_get(_totals_on_device(*arguments, inside=self.inside, size=size))
            self._keep(totals.means(), extremes)

    def _add_from_host(self, rows: list[Floats], covariates: list[Floats]) -> None:
        columns = np.broadcast_arrays(*rows, *covariates)
        flat = [column.reshape(-1) if column.ndim <= 1 else column.flat for column in columns]
        for start in range(0, max(columns[0].size, 1), _HOST_CHUNK):
            chunk = [column[start : start + _HOST_CHUNK] for column in flat]
            with np.errstate(over="ignore"):
                cells, extremes = _as_cells(*chunk[: len(rows)], inside=self.inside)
            if covariates:
                cells = cells._replace(covariates=np.stack(chunk[len(rows) :]))
            self._keep(self._reduced(cells.occupied()), extremes)

    def _keep(self, cells: Cells, extremes: _Extremes) -> None:
        self._parts.append(cells)
        self._extremes = self._extremes.plus(extremes)
        if sum(len(part.rows) for part in self._parts) > 16 * _MOST_CELLS:
            self._merged()

    def _reduced(self, cells: Cells) -> Cells:
        if len(cells.covariates):
            return thinned(cells, _MOST_CELLS)
        if len(cells.rows) <= _EXACT_ROWS:
            return cells
        return binned(lattice_totals(cells, self.cuts, _LATTICE).means(), self.cuts, _MOST_CELLS)

    def _merged(self) -> Cells:
        parts = [part for part in self._parts if len(part.rows)] or self._parts[:1]
        self._parts = [parts[0] if len(parts) == 1 else self._reduced(joined(parts))]
        return self._parts[0]

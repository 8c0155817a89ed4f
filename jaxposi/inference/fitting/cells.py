"""Cells: weighted rows that stand for many, and the two ways of making them.

A lattice replaces neighbouring rows by their mean, which loses what is of second order in its width.
Rows with covariates have too many axes for a lattice, so they are thinned.
"""

from typing import NamedTuple, overload

import jax
import numpy as np

from jaxposi.arrays import Bools, Floats, Ints
from jaxposi.numerics.precision import array_module

# Beyond this a z, a bound or a ratio of standard errors is as good as infinite, and its square is finite.
HUGE = 1e30


class Cells(NamedTuple):
    """Rows or groups of rows, along the last axis of each field. Rows on a device are JAX's until binned.

    Attributes:
        rows: How many rows each stands for.
        z: b / se.
        log_se: The log of se.
        limits: What the given rule says of each: its lower and upper bound, its tries, or nothing.
        covariates: A line for each covariate. A categorical one holds the codes of its levels.
    """

    rows: Floats
    z: Floats
    log_se: Floats
    limits: Floats
    covariates: Floats

    @property
    def b(self) -> Floats:
        return self.z * np.exp(self.log_se)

    def take(self, index: Bools | Ints | slice) -> "Cells":
        return Cells(*(field[..., index] for field in self))

    def occupied(self) -> "Cells":
        return self.take(np.flatnonzero(self.rows))

    @overload
    def quantile(self, values: Floats, shares: float) -> float: ...
    @overload
    def quantile(self, values: Floats, shares: Floats) -> Floats: ...
    def quantile(self, values: Floats, shares: Floats | float) -> Floats | float:
        """Of a value for each cell. Negating the values mirrors the result."""
        values, index = np.unique(values, return_inverse=True)
        rows = np.bincount(index, self.rows)
        return np.interp(shares, (rows.cumsum() - rows / 2) / rows.sum(), values)


def joined(parts: list[Cells]) -> Cells:
    return Cells(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


class Totals(NamedTuple):
    """Sums over a lattice, with z measured from `origin`, a value of b."""

    sums: Floats
    origin: Floats

    def means(self) -> Cells:
        rows, *sums = self.sums[:, np.flatnonzero(self.sums[0])]
        residual, log_se, *limits = (total / rows for total in sums)
        z = residual + (self.origin * np.exp(-log_se) if self.origin else 0)
        return Cells(rows, z, log_se, np.reshape(limits, (len(limits), len(rows))), np.zeros((0, len(rows))))


def lattice_totals(cells: Cells, cuts: Floats, size: int, least_width: float = 1.0) -> Totals:
    """In NumPy or JAX. The lattice is widened to at most `size` cells, and none straddles |z| = a cut."""
    xp = array_module(cells)
    used = cells.rows > 0
    origin, residual = _origin(cells, used)
    position, side = residual, xp.sign(residual)
    if len(cells.limits) == 2:
        # Just past a high threshold, the likelihood turns on how far z² is past its square.
        lower, upper = cells.limits
        side = xp.where(cells.z >= (lower + upper) / 2, 1.0, -1.0)
        bound = xp.where(side > 0, upper, lower)
        position = xp.sqrt(abs(cells.z - bound) * (abs(cells.z - bound) + 2 * abs(bound)))
    # Along each axis, a row's log likelihood bends little over a step of one.
    outward = xp.where(used, xp.arcsinh(abs(position) / 4) * 80, 0)
    others = [cells.log_se * 16]
    if len(cells.limits):
        limits = xp.clip(xp.arcsinh(cells.limits), -16, 16)
        others += [(limits[-1] - limits[0] * (len(limits) - 1)) * 25, (limits[-1] + limits[0]) * 10]
    # A compiler may round x twice in two ways, and a row with a negative index would be dropped.
    others = [xp.where(used, xp.maximum(x - xp.where(used, x, np.inf).min(), 0), 0) for x in others]
    band = xp.where(used & (origin == 0), xp.searchsorted(cuts, abs(cells.z), side="right"), 0)

    widths = least_width * 1.1 ** xp.arange(150.0)
    reach = xp.floor(outward.max() / widths) + band.max() + 2
    lengths = [xp.floor(offset.max() / widths) + 2 for offset in others]
    fitting = xp.argmax((2 * reach + 1) * xp.stack(lengths).prod(0) <= size)
    index = reach[fitting] + side * (1 + xp.floor(outward / widths[fitting]) + band)
    for offset, length in zip(others, lengths, strict=True):
        index = index * length[fitting] + xp.floor(offset / widths[fitting])
    index = index.astype(np.int32)
    terms = [cells.rows, *(cells.rows * mean for mean in (residual, cells.log_se, *cells.limits))]
    if xp is np:
        return Totals(np.stack([np.bincount(index, term) for term in terms]), origin)
    return Totals(xp.stack([jax.ops.segment_sum(term, index, size) for term in terms]), origin)


def _origin(cells: Cells, used: Bools) -> tuple[Floats, Floats]:
    """Zero, or the middle of estimates that lie close together far from it; and z measured from there."""
    xp = array_module(cells)
    if len(cells.limits):
        return xp.zeros(()), cells.z
    # Sorting is slow in JAX, and any value near the middle will do.
    some = slice(None, None, 1 if xp is np else len(used) // 4096 + 1)
    b = xp.where(used[some], cells.z[some] * xp.exp(cells.log_se[some]), np.nan)
    middle = xp.nan_to_num(xp.nanmedian(b))
    is_far = (abs(b - middle) < abs(middle) / 3).sum() > 0.75 * used[some].sum()
    origin = xp.where(is_far, middle, 0)
    return origin, xp.clip(cells.z - origin * xp.exp(xp.minimum(-cells.log_se, 700)), -HUGE, HUGE)


def binned(cells: Cells, cuts: Floats, most: int) -> Cells:
    """At most `most` cells, on about the finest lattice that allows it."""
    result, width = cells, 1.0
    while len(result.rows) > most:
        result = lattice_totals(cells, cuts, 2**19, width).means()
        width *= max(1.2, (len(result.rows) / most) ** (1 / (2 + len(cells.limits))))
    return result


def thinning(rows: Floats, z: Floats, tie_breaker: Floats, most: int) -> tuple[Ints, Floats]:
    """About `most` cells, evenly spaced in the order of |z|, and the rows that each now stands for.

    The rare large rows decide the prior's tails, so they have up to 30 times the chance to stay.
    """
    if len(rows) <= most:
        return np.arange(len(rows)), rows
    order = np.lexsort([tie_breaker, abs(z)])
    rows = rows[order]
    importance = rows * np.clip(rows.sum() / 10 / rows[::-1].cumsum()[::-1], 1, 1000) ** 0.5
    chance = np.minimum(importance * most / importance.sum(), 1)
    kept = np.diff(np.floor(chance.cumsum() + 0.5), prepend=0) > 0
    return order[kept], rows[kept] / chance[kept]


def thinned(cells: Cells, most: int) -> Cells:
    kept, rows = thinning(cells.rows, cells.z, cells.log_se, most)
    return cells.take(kept)._replace(rows=rows)

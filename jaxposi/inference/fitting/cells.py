"""Cells: weighted groups of rows that a fit cannot tell apart, in NumPy or in JAX.

Under a prior that is symmetric about zero, a row counts only through z², its se and its two bounds.
A cell holds the means of those, in the form in which a normal log density is linear, so what is
lost is of second order in the cell's width.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxposi.inference.fitting.shortfall import admitting_bounds, is_far_short
from jaxposi.numerics.precision import Array, array_module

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


def as_cells(b: Array, se: Array, lower: Array, upper: Array, *, inside: bool, by_se: bool) -> Cells:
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


def lattice_totals(cells: Cells, inside: bool, size: int) -> Cells:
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


def cell_means(totals: Cells) -> Cells:
    count, *sums, strays = occupied(totals)
    return Cells._make([count, *(total / count for total in sums), strays])


def occupied(cells: Cells) -> Cells:
    used = np.flatnonzero(cells.rows)
    return Cells(*(field[used] for field in cells))

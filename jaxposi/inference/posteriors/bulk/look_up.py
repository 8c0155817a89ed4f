"""How the cells of a normaliser are laid out, and how a row's mean and variance are read from them."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.rules import Rule
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array, array_module, by_precision, is_on_cpu
from jaxposi.numerics.rows.interpolant import take


class Design(NamedTuple):
    """The size of a cell and of its polynomial. Each pair is for z and then the other variable."""

    by_se: bool
    terms: tuple[int, int]
    density: tuple[float, float]  # cells to a unit
    block: tuple[int, int] | None  # cells to a block, if that is fixed

    @classmethod
    def of(cls, row: Row, by_se: bool) -> "Design":
        # Mass at Δ from the centre costs the variance Δ² (Δ / 16)¹⁰ / 10!, which is 3e-9 at Δ = 7.
        # In float32 it is Δ² (Δ / 32)⁶ / 6!, or 7e-6.
        z_terms, z_density = by_precision(row.b, (12, 8), (8, 16))
        # A log mass that changes at the rate r costs n terms 2 (r w / 4)ⁿ / n! in a cell of width w. That
        # is 5e-10, or 7e-7, at r = 5, as is usual for a threshold. Far rows change faster with log se.
        terms, columns = by_precision(row.b, (10, 6 if by_se else 4), (6, 8))
        # Over a wider block, the other variable's factor could leave the range of float32.
        width = (0.64 if by_se else 1.6) / columns
        if not by_se and not any(map(np.ndim, jax.tree.leaves(row.rule))):
            terms = columns = 1
        block = None if array_module(row) is np else (8 * z_density, columns)
        return cls(by_se, (z_terms, terms), (z_density, 1 / width), block)

    def other_variable(self, row: Row) -> Array:
        varying = [leaf for leaf in jax.tree.leaves(row.rule) if np.ndim(leaf)]
        return log(row.se) if self.by_se else varying[0] if varying else np.zeros((), row.b.dtype)


class Normaliser(NamedTuple):
    coefficients: Array  # (cells, other terms, z terms)
    centres: Array  # (cells,). NaN marks a cell that is not accurate, and the last, which stands for none
    origins: Array  # (side, axis): where the cells start. The sides are unselected and selected
    counts: Array  # (side, axis). The selected side's cells follow the other's
    is_folded: Array  # whether it holds only z ≥ 0, by symmetry


def is_selected(rule: Rule | None, z: Array) -> Array:
    return array_module(z).ones(z.shape, bool) if rule is None else rule.contains(z)


def _horner(coefficients: Iterator[Array], x: Array) -> Array:
    """The highest coefficient comes first."""
    return functools.reduce(lambda value, coefficient: value * x + coefficient, coefficients)


def _series_in_z(design: Design, normaliser: Normaliser, cell: Array, x: Array) -> list[Array]:
    """The coefficients of each row's polynomial in z, at its place x along the other variable."""
    xp, table, (z_terms, terms) = array_module(normaliser), normaliser.coefficients, design.terms
    if xp is not np and not is_on_cpu():
        # From one gather of whole cells, an accelerator makes one kernel that loads each number once.
        cells, ends = take(table.reshape(len(table), -1), cell), range(terms * z_terms)[-z_terms:]
        return [_horner((cells[:, k] for k in range(end, -1, -z_terms)), x) for end in ends]

    def gather() -> Array:
        return _horner((take(table[:, power], cell) for power in reversed(range(terms))), x[:, None])

    # The branch fences off the gathers. Fused with the arithmetic around them, neither is vectorised.
    series = (
        gather()
        if xp is np
        else lax.cond(normaliser.counts[0, 0] >= 0, gather, lambda: xp.zeros((len(cell), z_terms), x.dtype))
    )
    return [series[:, power] for power in range(z_terms)]


def look_up(design: Design, normaliser: Normaliser, row: Row) -> tuple[Array, Array]:
    """The means and variances, on NumPy or JAX. Both are NaN for a row that no cell holds."""
    xp, z, terms = array_module(normaliser), row.b / row.se, design.terms[1]
    selected, holds = is_selected(row.rule, z), row.is_usable()
    sign = xp.where(normaliser.is_folded & (z < 0), -1.0, 1.0)
    # Cells are counted in floats, which a CPU vectorises along with the rest.
    counts, indices, offsets = normaliser.counts.astype(z.dtype), [0, 0], []
    for axis, value in enumerate([sign * z, design.other_variable(row)][: 1 + (terms > 1)]):
        origin, count = (
            xp.where(selected, field[1, axis], field[0, axis]) for field in (normaliser.origins, counts)
        )
        position = (value - origin) * design.density[axis]
        holds = holds & (position >= 0) & (position < count)
        indices[axis] = xp.floor(position)
        offsets.append(position - indices[axis] - 0.5)
    (line, column), columns = indices, count if terms > 1 else 1
    cell = line * columns + column
    if design.block:
        height, width = design.block
        top, left = xp.floor(line / height) * height, xp.floor(column / width) * width
        cell = top * columns + left * height + (line - top) * width + (column - left)
    cell, last = cell + xp.where(selected, counts[0, 0] * counts[0, 1], 0), len(normaliser.centres) - 1
    cell = xp.where(holds & (cell < last), cell, last).astype(np.int32)

    *lower, value = _series_in_z(design, normaliser, cell, 2 * offsets[-1])
    centre = take(normaliser.centres, cell)
    step, slope, half_bend = offsets[0] / design.density[0], 0.0, 0.0
    for coefficient in reversed(lower):
        value, slope, half_bend = value * step + coefficient, slope * step + value, half_bend * step + slope
    mean, unit = slope / value, row.se + 0 * centre
    return sign * (centre + mean) * unit, xp.maximum(2 * half_bend / value - mean * mean, 0) * unit**2

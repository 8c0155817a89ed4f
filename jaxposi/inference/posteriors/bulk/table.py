"""A table of the posterior's normaliser over z and one more variable: a rule's parameter, or log se.

With c a centre for the cell, `Σ mass(t) exp((z - z₀)(t - c))` is the moment generating function of
t - c. A cell holds it as a polynomial, whose first two derivatives in z give the mean and the variance.
The Taylor coefficients in z and the Chebyshev ones in the other variable belong to different factors
of the mass. So the whole table is one matrix product, and needs no refinement.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxposi.inference.posteriors.bulk.factors import (
    LARGEST_Z,
    LEAST_SUM,
    TOLERANCE,
    Factors,
    factors_for,
    is_even,
    is_in_range,
)
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.priors import Prior
from jaxposi.numerics import chebyshev
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array, array_module
from jaxposi.numerics.rows.host_tiles import aligned_empty
from jaxposi.numerics.rows.interpolant import take

# Mass at Δ from the centre costs the variance Δ² (Δ / 16)¹⁰ / 10!, which is 3e-9 at Δ = 7.
_Z_TERMS, _Z_CELLS_PER_UNIT = 12, 8
# A log mass that changes at the rate r costs 2 (r w / 4)⁸ / 8! in a cell of width w. That is 1e-9 at
# r = 5, as is usual for a threshold, and at r = 13 for log se.
_OTHER_TERMS, _RULE_WIDTH, _LOG_SE_WIDTH = 8, 0.2, 0.08
# The table has one size whatever it holds, so that it is compiled for once. Unused cells are never touched.
_CAPACITY = 2**15


class Table(NamedTuple):
    coefficients: Array  # (cells, other terms, z terms). Cell 0 is NaN, as is any that is not accurate
    centres: Array  # (cells,)
    origins: Array  # (side, axis): where the cells start. The sides are unselected and selected
    counts: Array  # (side, axis)
    first_cells: Array  # (side,)
    density: Array  # cells to a unit of the other variable
    is_folded: Array  # whether it holds only z ≥ 0, by symmetry


def _other_variable(row: Row, by_se: bool) -> Array:
    varying = [leaf for leaf in jax.tree.leaves(row.rule) if np.ndim(leaf)]
    return log(row.se) if by_se else varying[0] if varying else 0.0


def look_up(by_se: bool, table: Table, row: Row) -> tuple[Array, Array]:
    """The means and variances, on NumPy or JAX. Both are NaN for a row that the table does not hold."""
    xp, z = array_module(table), row.b / row.se
    selected = xp.ones(z.shape, bool) if row.rule is None else row.rule.contains(z)
    sign = xp.where(table.is_folded & (z < 0), -1.0, 1.0)

    def of_side(pair: Array) -> Array:
        return xp.where(selected, pair[1], pair[0])

    cell, holds, offsets = 0, row.is_usable(), []
    axes = [(sign * z, _Z_CELLS_PER_UNIT), (_other_variable(row, by_se), table.density)]
    for axis, (value, density) in enumerate(axes[: 1 + (table.coefficients.shape[1] > 1)]):
        position, count = (value - of_side(table.origins[:, axis])) * density, of_side(table.counts[:, axis])
        holds = holds & (position >= 0) & (position < count)
        cell = cell * count + xp.floor(position)
        offsets.append(position - xp.floor(position) - 0.5)
    cell = xp.where(holds, cell + of_side(table.first_cells), 0).astype(np.int32)

    def in_z() -> tuple[Array, Array]:
        series = take(table.coefficients[:, -1], cell)
        for power in range(table.coefficients.shape[1] - 2, -1, -1):
            series = series * (2 * offsets[1][:, None]) + take(table.coefficients[:, power], cell)
        return series, take(table.centres, cell)

    if xp is np:
        series, centre = in_z()
    else:
        # The branch fences off the gathers. Fused with the arithmetic around them, neither is vectorised.
        nothing = xp.zeros((len(cell), _Z_TERMS)), xp.zeros(len(cell))
        series, centre = lax.cond(table.density > 0, in_z, lambda: nothing)
    *lower, value = series.T.copy() if xp is np else [series[:, power] for power in range(_Z_TERMS)]
    step, slope, half_bend = offsets[0] / _Z_CELLS_PER_UNIT, 0.0, 0.0
    for coefficient in reversed(lower):
        value, slope, half_bend = value * step + coefficient, slope * step + value, half_bend * step + slope
    mean = slope / value
    return sign * (centre + mean) * row.se, xp.maximum(2 * half_bend / value - mean * mean, 0) * row.se**2


def _fill_cells(
    out: np.ndarray, centres: np.ndarray, t: np.ndarray, z: np.ndarray, log_mass: np.ndarray
) -> None:
    """The cells about each z, given the other factors' log at each cell's points: (cells, points, nodes)."""
    # What the cells have in common moves to the factor in z, so that neither overflows.
    common = log_mass[len(log_mass) // 2].mean(0)
    log_mass = log_mass - common
    mass = np.exp(np.maximum(log_mass - log_mass.max((1, 2), keepdims=True), -690))
    exponent = common - (z[:, None] - t) ** 2 / 2
    by_z = np.exp(np.maximum(exponent - exponent.max(1, keepdims=True), -690))

    typical, terms = mass[:, mass.shape[1] // 2].T, out.shape[2]
    total = by_z @ typical
    means = by_z @ (t[:, None] * typical) / total
    centres[:] = centre = (means.min(1, keepdims=True) + means.max(1, keepdims=True)) / 2
    taylor, offset = np.empty((_Z_TERMS + 1, *by_z.shape)), t - centre
    taylor[0] = by_z
    for power in range(1, _Z_TERMS + 1):
        np.multiply(taylor[power - 1], offset / power, out=taylor[power])
    series, left_out = mass, np.zeros_like(typical)
    if terms > 1:
        series = chebyshev.series_through(mass.transpose(0, 2, 1)).transpose(0, 2, 1)
        series, left_out = chebyshev.to_powers(terms) @ series[:, :terms], abs(series[:, terms]).T
    product = series.reshape(-1, len(t)) @ taylor[:-1].transpose(1, 0, 2).reshape(-1, len(t)).T
    out[:] = product.reshape(len(series), terms, len(z), _Z_TERMS).transpose(2, 0, 1, 3)

    # Each direction's first term that is left out, against the least mass and variance in the cell.
    shift, least = means - centre, by_z @ mass.min(1).T
    square = 2 * taylor[2] @ typical / total
    sd = np.sqrt(np.maximum(square - shift * shift, 0))
    in_z = 132 * (2 * _Z_CELLS_PER_UNIT) ** -10.0 * (taylor[-1] @ mass.max(1).T) / least
    zeroth, first, half_second = taylor[:3] @ left_out / least
    in_variance = in_z + abs(2 * half_second - 2 * shift * first + shift * shift * zeroth) + 2e-15 * square
    is_accurate = (least > LEAST_SUM) & (
        zeroth * sd + in_variance / (2 * sd) <= TOLERANCE * np.maximum(sd, 1)
    )
    out[~is_accurate] = np.nan


def _log_masses(factors: Factors, row: Row, selected: bool, by_se: bool, points: np.ndarray) -> np.ndarray:
    """The log of the prior and the adjustment, at these values of the other variable."""
    log_adjustment = factors.log_adjustment(row.rule, selected)
    # Each value's factor may be rescaled. This takes out most of its change, which polynomials must follow.
    at_zero = log_adjustment[:, [abs(factors.nodes.t).argmin()]]
    log_prior = factors.log_prior(np.exp(points.ravel()) if by_se else np.reshape(row.se, 1))
    return (log_prior + (log_adjustment - at_zero * (0.5 if selected else 1))).reshape(*points.shape, -1)


def build_table(sample: Row, prior: Prior, by_se: bool, margin: float) -> Table:
    """A table for rows like the sample's, reaching `margin` of its range further in each direction."""
    z = sample.b / sample.se
    other = np.broadcast_to(_other_variable(sample, by_se), z.shape)
    is_flat = not by_se and not any(map(np.ndim, jax.tree.leaves(sample.rule)))
    is_folded = is_even(prior, sample.rule)
    selected = np.ones(z.shape, bool) if sample.rule is None else sample.rule.contains(z)
    fits = sample.is_usable() & (abs(z) <= LARGEST_Z) & is_in_range(sample.rule) & np.isfinite(other)
    terms, density = 1 if is_flat else _OTHER_TERMS, 1 / (_LOG_SE_WIDTH if by_se else _RULE_WIDTH)
    coefficients, centres = aligned_empty((_CAPACITY, terms, _Z_TERMS)), aligned_empty((_CAPACITY,))
    coefficients[0] = centres[0] = np.nan
    origins, counts, first_cells, used = np.zeros((2, 2)), np.zeros((2, 2)), np.zeros(2), 1

    for side in (1, 0):
        if not (chosen := fits & (selected == side)).any():
            continue
        own = [(abs(z) if is_folded else z)[chosen], other[chosen]]
        low, high = np.array([[values.min(), values.max()] for values in own]).T
        low, high = low - margin * (high - low) * [not is_folded, by_se], high + margin * (high - low)
        low[0] = 0 if is_folded and margin else low[0]
        rows, columns = ((high - low) * [_Z_CELLS_PER_UNIT, density] * (1 + 1e-9)).astype(int) + 1
        if used + rows * columns > _CAPACITY:
            continue
        edges, middles = (
            low[1] + np.arange(columns + 1) / density,
            low[0] + (np.arange(rows) + 0.5) / _Z_CELLS_PER_UNIT,
        )
        # A threshold of zero leaves nothing unselected, so the points stay just clear of the first edge.
        edges[0] += 1e-10
        points = edges[:1, None] if is_flat else chebyshev.points_between(edges[:-1], edges[1:], terms + 1)
        at_points = points.reshape(-1, 1)
        rule = jax.tree.map(lambda leaf, at=at_points: at if np.ndim(leaf) else leaf, sample.rule)
        se = np.exp(edges[[0, -1]]) if by_se else np.reshape(sample.se, -1)[:1] ** (prior.units == "effect")
        factors = factors_for(
            prior, rule, bool(side), np.array([low[0], low[0] + rows / _Z_CELLS_PER_UNIT]), se
        )
        if factors is None:
            continue
        cells = slice(used, used + rows * columns)
        log_mass = _log_masses(factors, Row(None, rule, se[0]), bool(side), by_se, points)
        out = coefficients[cells].reshape(rows, columns, terms, _Z_TERMS)
        _fill_cells(out, centres[cells].reshape(rows, columns), factors.nodes.t, middles, log_mass)
        origins[side], counts[side], first_cells[side], used = low, (rows, columns), used, cells.stop
    return Table(
        coefficients, centres, origins, counts, first_cells, np.float64(density), np.bool_(is_folded)
    )

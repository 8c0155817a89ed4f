"""The posterior's normaliser, in cells over z and one more variable: a rule's parameter, or log se.

With c a centre for the cell, `Σ mass(t) exp((z - z₀)(t - c))` is the moment generating function of
t - c. A cell holds it as a polynomial, whose first two derivatives in z give the mean and the variance.
The Taylor coefficients in z and the Chebyshev ones in the other variable belong to different factors
of the mass. So a block of cells is one matrix product, and needs no refinement.

NumPy makes one block of just the right size for the selected rows, and one for the rest. A compiled
program covers the same ground with blocks of one size.
"""

import math

import jax.numpy as jnp
import numpy as np

from jaxposi.inference.posteriors.bulk.factors import least_sum, log_prior, log_rule, scaled, tolerance
from jaxposi.inference.posteriors.bulk.look_up import Design, Normaliser, is_selected
from jaxposi.inference.posteriors.bulk.nodes import LARGEST_Z, Scope, is_in_range, shared_nodes
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.priors import Prior
from jaxposi.numerics import chebyshev
from jaxposi.numerics.loops import map_first
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, is_on_cpu, product
from jaxposi.numerics.rows.host_tiles import aligned_empty
from jaxposi.numerics.rows.tiles import select_rows

# NumPy always has this many cells, so the look-up is compiled once. Unused ones are not touched.
_CAPACITY = 2**15


def _polynomials(
    design: Design, t: Array, z: Array, log_mass: Array, is_used: Array, mirrored: bool
) -> tuple[Array, Array]:
    """The coefficients and centres about each z, from the other factors' log: (columns, points, nodes)."""
    xp, (z_terms, terms) = array_module(t), design.terms
    # What the columns have in common moves to the factor in z, so that neither overflows.
    common, t = log_mass[len(log_mass) // 2].mean(0), xp.stack([t, -t] if mirrored else [t])[:, None]
    mass, by_z = scaled(log_mass - common, (1, 2)), scaled(common + z[:, None] * t, (0, 2))
    typical = mass[:, mass.shape[1] // 2].T
    total = product(by_z.sum(0), typical)
    means = product((by_z * t).sum(0), typical) / total
    is_used = is_used & (total > least_sum(t))
    centre = (xp.where(is_used, means, 1e9).min(1) + xp.where(is_used, means, -1e9).max(1))[:, None] / 2
    offset, taylor = t - centre, []
    for power in range(z_terms + 1):
        taylor.append(sum(by_z[1:], by_z[0]) * (1 / math.factorial(power)))
        by_z = by_z * offset
    series, left_out = mass, xp.zeros_like(typical)
    if terms > 1:
        series = product(constant(chebyshev.to_powers_and_next(terms), t), mass)
        series, left_out = series[:, :terms], abs(series[:, terms]).T
    sums = product(xp.stack(taylor[:-1], 1).reshape(-1, t.shape[2]), series.reshape(-1, t.shape[2]).T)

    # Each direction's first term that is left out, against the least mass and variance in the cell.
    shift, least = means - centre, product(taylor[0], mass.min(1).T)
    square = 2 * product(taylor[2], typical) / total
    sd = xp.sqrt(xp.maximum(square - shift * shift, 0))
    in_z = z_terms * (z_terms - 1) * (2.0 * design.density[0]) ** (2 - z_terms)
    zeroth, first, half_second = product(xp.stack(taylor[:3]), left_out) / least
    in_variance = (
        in_z * product(taylor[-1], mass.max(1).T) / least
        + abs(2 * half_second - 2 * shift * first + shift * shift * zeroth)
        + 8 * np.finfo(t.dtype).eps * square
    )
    is_accurate = (least > least_sum(t)) & (
        zeroth * sd + in_variance / (2 * sd) <= tolerance(t) * xp.maximum(sd, 1)
    )
    coefficients = sums.reshape(len(z), z_terms, -1, terms).transpose(0, 2, 3, 1)
    return coefficients, xp.where(is_accurate, centre, np.nan)


def _block(
    design: Design, prior: Prior, row: Row, mirrored: bool, selected: Array, origin: Array, shape: tuple
) -> tuple[Array, Array] | None:
    """The coefficients and centres of the cells from `origin` on. NumPy gives None if none would hold."""
    xp, terms = array_module(origin), design.terms[1]
    z_edges, edges = (
        origin[axis] + constant(np.arange(shape[axis] + 1) / design.density[axis], origin) for axis in (0, 1)
    )
    # A threshold of zero leaves nothing unselected, so the points stay just clear of the first edge.
    edges = xp.maximum(edges, edges[0] + by_precision(edges, 1e-10, 1e-6))
    points = chebyshev.points_between(edges[:-1], edges[1:], terms + 1) if terms > 1 else edges[:1, None]
    rule = select_rows(row.rule, lambda _: points.reshape(-1, 1))
    se = xp.exp(points.ravel()) if design.by_se else xp.ones(1, origin.dtype)
    if prior.units == "effect" and not design.by_se:
        se = se * row.se
    scope = Scope(rule, selected, z_edges[np.array([0, -1])], se[np.array([0, -1])])
    nodes = shared_nodes(prior, scope, mirrored)
    if xp is np and not nodes.holds:
        return None
    # Each point's factor may be rescaled. This takes out most of its change, which polynomials must follow.
    of_rule = log_rule(scope, nodes)
    at_zero = of_rule[:, abs(nodes.t).argmin(), None]
    log_mass = log_prior(prior, nodes, se, mirrored) + (of_rule - xp.where(selected, at_zero / 2, at_zero))
    # A cell is used if it has a corner on this side of the rule.
    corners = select_rows(row.rule, lambda _: edges[None, :])
    is_used = is_selected(corners, z_edges[:, None] + 0 * edges) == selected
    is_used = is_used[1:, 1:] | is_used[1:, :-1] | is_used[:-1, 1:] | is_used[:-1, :-1]
    z, log_mass = (z_edges[1:] + z_edges[:-1]) / 2, log_mass.reshape(*points.shape, -1)
    coefficients, centres = _polynomials(design, nodes.t, z, log_mass, is_used, mirrored)
    return coefficients, xp.where(nodes.holds, centres, np.nan)


def _extent(design: Design, sample: Row, mirrored: bool, margin: float) -> tuple[Array, Array]:
    """The origins and counts of the cells that hold such rows, and `margin` of their range beyond."""
    xp, z = array_module(sample), sample.b / sample.se
    selected, axes = is_selected(sample.rule, z), [abs(z) if mirrored else z, design.other_variable(sample)]
    fits = sample.is_usable() & (abs(z) <= LARGEST_Z) & is_in_range(sample.rule) & xp.isfinite(axes[1])

    def ends(chosen: Array, values: Array) -> list[Array]:
        values = xp.broadcast_to(values, chosen.shape)
        return [values.min(initial=np.inf, where=chosen), values.max(initial=-np.inf, where=chosen)]

    by_side = [[ends(side, axis) for axis in axes] for side in (fits & ~selected, fits & selected)]
    low, high = xp.asarray(by_side).transpose(2, 0, 1)
    if margin:
        # A rule's parameter may not be valid much lower, but round numbers such as zero usually are.
        spare, cell = margin * (high - low), np.array(design.density)
        low, high = np.floor((low - spare * [1, design.by_se]) * cell) / cell, high + spare
        low[:, 0] = np.maximum(low[:, 0], 0 if mirrored else -np.inf)
    spans = (high - low) * constant(np.array(design.density) * (1 + 1e-6), z)
    return xp.where(high >= low, low, 0), xp.where(high >= low, spans + 1, 0).astype(np.int32)


def numpy_normaliser(design: Design, sample: Row, prior: Prior, mirrored: bool, margin: float) -> Normaliser:
    origins, counts = _extent(design, sample, mirrored, margin)
    coefficients, centres = aligned_empty((_CAPACITY, *design.terms[::-1])), aligned_empty((_CAPACITY,))
    coefficients[-1], centres[-1], used = 1, np.nan, 0
    for side, shape in enumerate(counts.tolist()):
        cells = slice(used, used + math.prod(shape))
        has_room = used < cells.stop < _CAPACITY // (2 - side)
        block = (
            _block(design, prior, sample, mirrored, np.bool_(side), origins[side], shape)
            if has_room
            else None
        )
        if block is None:
            counts[side] = 0
            continue
        coefficients[cells].reshape(block[0].shape)[:] = block[0]
        centres[cells], used = block[1].ravel(), cells.stop
    return Normaliser(coefficients, centres, origins, counts, np.bool_(mirrored))


def compiled_normaliser(design: Design, row: Row, prior: Prior, mirrored: bool) -> Normaliser:
    """If the blocks run out, those of the largest z are left out."""
    (origins, counts), shape = _extent(design, row, mirrored, 0), np.array(design.block, np.int32)
    blocks = -(-counts // shape)
    unselected, total = jnp.cumsum(blocks.prod(1))

    def build(index: Array) -> tuple[Array, Array] | None:
        side = (index >= unselected).astype(np.int32)
        place = jnp.stack(divmod(index - side * unselected, jnp.maximum(blocks[side, 1], 1)))
        origin = origins[side] + place.astype(row.b.dtype) * constant(shape / design.density, row.b)
        return _block(design, prior, row, mirrored, side > 0, origin, tuple(shape))

    # The promised range of z and thresholds takes 60 blocks, and ordinary rows under 16.
    coefficients, centres = map_first(build, total, 16 + row.b.size // 2**15 if is_on_cpu() else 128)
    return Normaliser(
        coefficients.reshape(-1, *design.terms[::-1]),
        centres.ravel().at[-1].set(np.nan),
        origins,
        blocks * shape,
        jnp.bool_(mirrored),
    )

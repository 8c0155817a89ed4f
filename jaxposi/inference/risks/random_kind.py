"""The risk of the random kind under a mixture, where each z has a posterior in closed form.

What is left is an integral over z. Its panels follow the pieces' own spreads, so a wide piece costs no
more than a narrow one. All rules share the panels, and each adds only the parts that its bounds cut off.
"""

import numpy as np

from jaxposi.inference.risks.mixture import Mixture, largest_exponent
from jaxposi.inference.risks.terms import Tails, Terms, floored_log
from jaxposi.model.losses import Loss
from jaxposi.numerics.panel_rules import MOST_PANELS, Rough, panel_edges, points_per_panel
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, frozen, product
from jaxposi.numerics.quadrature import panel_rule

# Where one piece takes over from another, the posterior has poles at π over the distance between their
# means. That is about this many spreads for the furthest pair whose meeting has any weight.
_POLE_HEIGHT = 0.62
# Past this many standard deviations from every piece, a tail gets two panels of its own.
_OWN_PANELS_FROM = 4.0


def z_edges(tails: Tails, mixture: Mixture, panels: int | None) -> tuple[Array, Array]:
    """The edges of the shared panels, over half of the line if symmetric; and whether they suffice."""
    xp, mixture = array_module(mixture.loc), frozen(mixture)
    # The panels reach to where the density is below the rounding of a tail that starts on them.
    sds = by_precision(mixture.loc, 9.0, 6.8)
    loc, reach, near = mixture.loc, mixture.reach(sds), sds * mixture.spread
    # The chance of a false sign changes on the scale of the noise, however wide the prior.
    rough = [Rough(loc - near, loc + near, _POLE_HEIGHT * mixture.spread), Rough(-sds, sds, 2 * _POLE_HEIGHT)]
    if mixture.side is not None:
        rough.append(Rough(loc - reach, loc + reach, 2 * xp.maximum(mixture.decay, 1)))
    lower = None if tails.is_symmetric else (loc - reach).min()
    edges, needed = panel_edges(rough, lower, (loc + reach).max(), panels)
    return edges, needed <= MOST_PANELS


def integrate_z(
    mixture: Mixture, loss: Loss, edges: Array, marks: Array, log_unit: Array, with_signs: bool
) -> Array:
    """Integrals over regions of z, in multiples of `exp(log_unit)`: shape (integrands, *regions).

    The integrands are the density, and its products with the loss if selected and if dropped; and then
    `with_signs`, the density that errors are counted under, and its product with a false sign.

    Args:
        mixture: The prior.
        loss: The loss.
        edges: Those of the shared panels.
        marks: For each region, four rising places along the first axis. The middle two are equal, or else
            are edges. There is one panel before them and one after.
        log_unit: One for each region.
        with_signs: Whether to give the last two integrals.
    """
    xp, shared, most = array_module(edges), len(edges) - 1, largest_exponent(edges)
    marks, log_unit, shape = marks.reshape(4, -1), log_unit.ravel(), marks.shape[1:]
    starts, stops = xp.append(edges[:-1], marks[::2]), xp.append(edges[1:], marks[1::2])
    z, weights = panel_rule(starts, stops, points_per_panel(edges))
    found = mixture.posteriors(z.ravel(), with_signs)
    density, mean, var = found.densities[0], found.mean, found.var
    values = [density, density * loss.if_selected(z.ravel(), mean, var), density * loss.if_dropped(mean, var)]
    values += [found.densities[1], found.wrong_sign] if with_signs else []
    units = xp.concatenate([xp.zeros(shared, z.dtype), log_unit, log_unit])[None]
    weights = weights * xp.exp(xp.minimum(found.log_unit.reshape(z.shape) - units, most))
    panels = (xp.stack(values).reshape(-1, *z.shape) * weights[None]).sum(1)

    is_within = (edges[:-1, None] >= marks[1][None]) & (edges[1:, None] <= marks[2][None])
    whole = product(panels[:, :shared], is_within.astype(z.dtype)) * xp.exp(xp.minimum(-log_unit, most))[None]
    return (whole + panels[:, shared:].reshape(len(panels), 2, -1).sum(1)).reshape(-1, *shape)


def marks_between(edges: Array, lower: Array, upper: Array) -> Array:
    """The marks of these regions, for `integrate_z`."""
    xp = array_module(edges)
    lower, upper = (
        xp.where(end < edges[0], edges[0], xp.where(end > edges[-1], edges[-1], end))
        for end in (lower, upper)
    )
    column = edges.reshape(-1, *[1] * lower.ndim)
    first = xp.where(column >= lower[None], column, np.inf).min(0)
    last = xp.where(column <= upper[None], column, -np.inf).max(0)
    middle = frozen(lower + upper) / 2
    return xp.stack(
        [lower, xp.where(first <= last, first, middle), xp.where(first <= last, last, middle), upper]
    )


def marks_of_tails(edges: Array, sign: Array, bounds: Array) -> Array:
    """The marks of `sign * z ≥ bounds`, where `sign` is a column."""
    where, bounds = array_module(edges).where, sign * bounds
    return marks_between(edges, where(sign > 0, bounds, -np.inf), where(sign > 0, np.inf, bounds))


def _far_tails(mixture: Mixture, sign: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """Which tails are far from every piece that matters to them; their lengths; and roughly log Pr(S)."""
    xp, depth = array_module(bounds), by_precision(bounds, 30.0, 16.0)
    spread, decay, weight = (
        x[None] for x in (mixture.spread, mixture.decay, mixture.weights.max(0)[:, None])
    )
    distance = xp.maximum(bounds[:, None] - sign[:, None] * mixture.loc[None], 0)
    # A Laplace piece's z falls like a bell until that is as steep as the piece itself.
    sds = xp.minimum(distance / spread, 1 / xp.maximum(decay, 1e-30))
    log_mass = xp.where(weight > 0, xp.log(weight), -1e30) - sds * (distance / spread - sds / 2)
    log_probability = log_mass.max((0, 1))
    matters = log_mass >= log_mass.max(1, keepdims=True) - depth
    lengths = spread * 2 * depth / (xp.sqrt(sds * sds + 2 * depth) + sds) + depth * decay
    length = xp.where(matters, lengths, 0).max(1)
    is_far = ((distance > mixture.reach(_OWN_PANELS_FROM)[None]) | ~matters).all(1)
    return is_far & ((bounds >= 0) | (bounds + length <= 0)), length, log_probability


def _panels(tails: Tails, mixture: Mixture) -> int:
    """Enough for any scales from 0.001 to 1,000 standard errors, and any centres."""
    count = len(mixture.loc)
    return min(6 + 4 * count, 32) if tails.is_symmetric else 16 + 11 * count


def random_terms(tails: Tails, bounds: Array, mixture: Mixture, loss: Loss) -> tuple[Terms, Array]:
    """The terms for each column of `bounds`, which has a row for each tail; and whether they are accurate."""
    xp, sign = array_module(bounds), constant(np.array(tails.signs)[:, None], bounds)
    edges, is_accurate = z_edges(tails, mixture, None if xp is np else _panels(tails, mixture))
    of_sign = dict(zip(tails.signs, sign * bounds, strict=True))
    unbounded = xp.full_like(bounds[0], np.inf)
    between = marks_between(edges, of_sign.get(-1, -unbounded), of_sign.get(1, unbounded))
    if tails.is_symmetric:
        sign, bounds = sign[:1], bounds[:1]

    is_far, length, log_unit = _far_tails(*frozen((mixture, sign, bounds)))
    bend, end = (sign * (frozen(bounds) + share * length) for share in (0.25, 1))
    outward = xp.stack([sign * bounds, bend, bend, end])
    selected = xp.where(
        is_far[None], xp.where(sign[None] > 0, outward, outward[::-1]), marks_of_tails(edges, sign, bounds)
    )
    units = xp.stack([log_unit] * len(sign) + [0 * log_unit])
    marks = xp.concatenate([selected, between[:, None]], axis=1)
    sums = (1 + tails.is_symmetric) * integrate_z(mixture, loss, edges, marks, units, with_signs=True)
    mass, total, _, counted, wrong = sums[:, :-1].sum(1)
    mass, counted = (xp.where(x > 0, x, 1e-30) for x in (mass, counted))
    log_probability, log_counted = log_unit + xp.log(mass), log_unit + xp.log(counted)
    terms = Terms(log_probability, sums[2, -1], total / mass, floored_log(wrong / counted), log_counted)
    return terms, xp.broadcast_to(is_accurate, mass.shape)

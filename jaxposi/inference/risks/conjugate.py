"""The risk of the random kind under a normal mixture, where each z has a posterior in closed form.

What is left is an integral over z alone. Its panels follow the components' own spreads, so that a wide
one, which every fitted prior has, costs no more than a narrow one. All bounds share those panels, and
each adds only the stretch from itself to the next edge.
"""

from typing import NamedTuple

import numpy as np

from jaxposi.inference.risks.terms import Terms, floored_log
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.numerics import normal
from jaxposi.numerics.panel_rules import Rough, edges_from_zero, nodes_between, points_per_panel
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, frozen, product

# Where one component takes over from another, the posterior has poles about half a spread off the axis.
_POLE_HEIGHT = 0.5
# Past this many spreads from every component, a tail is integrated on panels of its own. The shared ones
# reach further, to where the density is below the rounding of that tail.
_OWN_PANELS_FROM = 4.0


class _Mixture(NamedTuple):
    """The components on the z scale, along the first axis. `weights` has those of the error rates too."""

    weights: Array  # (2, components)
    loc: Array
    scale: Array
    spread: Array  # the sd of z
    is_null: Array

    def log_tails(self, sign: Array, bound: Array) -> tuple[Array, Array]:
        """For each set of weights and each rule, log Pr(S); and whether anything is selected."""
        xp, is_open = array_module((self, bound)), bound < np.inf
        gap = xp.where(is_open, bound, 0)[:, None] - sign[:, None, None] * self.loc[None]
        exponent, factor = normal.tail_parts(gap / self.spread[None])
        exponent = xp.where(is_open[:, None], exponent, -1e30)
        top = frozen(exponent.max((0, 1)))
        sums = product(self.weights, (xp.exp(exponent - top) * factor).sum(0))
        return top[None] + floored_log(sums), is_open.any(0)

    def integrands(self, z: Array, loss: Loss) -> tuple[Array, Array]:
        """A log scale, and on it: the density, times each loss; the cautious one, times a false sign."""
        xp, kept = array_module((self, z)), (self.scale / self.spread) ** 2
        residual = z[None] - self.loc
        exponent = -((residual / self.spread) ** 2) / 2
        top = frozen(exponent.max(0))
        densities = xp.exp(xp.maximum(exponent - top[None], -by_precision(z, 600.0, 60.0))) / self.spread
        means = self.loc + kept * residual
        density, counted = product(self.weights, densities)
        mean = product(self.weights[0], densities * means) / density
        var = product(self.weights[0], densities * (kept + (means - mean[None]) ** 2)) / density
        outward, is_point = xp.where(z < 0, -1, 1).astype(z.dtype)[None] * means, self.scale == 0
        wrong = normal.tail(outward * self.spread / xp.where(is_point, 1, self.scale))
        wrong = xp.where(is_point, (self.is_null | (outward <= 0)).astype(z.dtype), wrong)
        losses = density * loss.if_selected(z, mean, var), density * loss.if_dropped(mean, var)
        values = xp.stack([density, *losses, counted, product(self.weights[1], densities * wrong)])
        return top - normal.LOG_SQRT_2PI, values


def _panel_integrals(mixture: _Mixture, loss: Loss, starts: Array, ends: Array, log_unit: Array) -> Array:
    """Of each integrand over each of these panels, in multiples of `exp(log_unit)`."""
    xp, count = array_module((mixture, starts, ends)), points_per_panel(starts)
    shares, weights = (x[:, None] for x in nodes_between(constant(np.array([0.0, 1.0]), starts)))
    width = (ends - starts).ravel()[None]
    log_scale, values = mixture.integrands((starts.ravel()[None] + shares * width).ravel(), loss)
    log_scale = log_scale.reshape(count, -1) - xp.broadcast_to(log_unit, starts.shape).ravel()[None]
    factors = xp.exp(xp.minimum(log_scale, by_precision(starts, 600.0, 60.0))) * weights * width
    return (values.reshape(-1, count, starts.size) * factors[None]).sum(1).reshape(-1, *starts.shape)


def _edges(mixture: _Mixture) -> tuple[Array, Array]:
    """Rising edges of the shared panels, with one at zero; and whether they reach far enough."""
    xp, (loc, spread) = array_module(mixture), frozen((mixture.loc[:, 0], mixture.spread[:, 0]))
    reach = by_precision(loc, 8.5, 6.5)
    # The chance of a false sign changes on the scale of the noise, however wide the prior.
    rough = Rough(loc - reach * spread, loc + reach * spread, _POLE_HEIGHT * spread).join(-reach, reach, 1.0)
    ends = xp.stack([rough.start.min(), rough.stop.max()])
    most = 1000 if xp is np else 32 if len(loc) < 4 else 64
    edges = edges_from_zero(rough, ends[:0], ends, most)
    return xp.concatenate([edges[:0:-1, 0], edges[:, 1]]), (abs(edges[-1]) >= abs(ends)).all()


def _tails(
    mixture: _Mixture, loss: Loss, edges: Array, whole: Array, sign: Array, bound: Array, log_unit: Array
) -> Array:
    """The integrals over `sign * z ≥ bound`: (integrand, tail, rule), in multiples of `exp(log_unit)`."""
    xp, is_open = array_module((mixture, bound)), bound < np.inf
    # Each tail is turned to point upward.
    turned = xp.where(sign[:, None] > 0, edges[None], -edges[None, ::-1])
    bound = xp.where(is_open, xp.where(bound < turned[:, :1], turned[:, :1], bound), 0)
    distance = frozen((bound[:, None] - sign[:, None, None] * mixture.loc[None]) / mixture.spread[None])
    # Out there the slowest component has fallen by the depth within this length.
    depth = by_precision(bound, 30.0, 16.0)
    length = frozen(mixture.spread)[None] * 2 * depth / (xp.sqrt(distance**2 + 2 * depth) + abs(distance))
    far_end = frozen(bound) + length.max(1)
    # The false sign has a kink at zero, which only the shared panels allow for.
    is_far = (distance > _OWN_PANELS_FROM).all(1) & ((bound >= 0) | (far_end <= 0))
    is_past = turned[:, :, None] > frozen(bound)[:, None]
    following = xp.where(is_past, turned[:, :, None], turned[:, -1:, None]).min(1)
    end = xp.where(is_far, far_end, following)
    marks = sign[None, :, None] * xp.stack([bound, frozen((3 * bound + end) / 4), end])
    own = _panel_integrals(mixture, loss, marks[:-1], marks[1:], log_unit).sum(1) * sign[None, :, None]
    by_tail = xp.where(sign[:, None, None] > 0, whole[None], whole[None, :, ::-1])
    shared = product(by_tail, (is_past[:, :-1] & ~is_far[:, None]).astype(bound.dtype)).swapaxes(0, 1)
    unit = xp.exp(xp.minimum(-log_unit, by_precision(bound, 600.0, 60.0)))
    return xp.where(is_open[None], own + shared * unit, 0)


def conjugate_sweep(
    directions: tuple[int, ...], bounds: Array, prior: Prior, se: Array, loss: Loss
) -> tuple[Terms, Array]:
    """As `sweep`: the terms for each column of `bounds`, and which of them are accurate."""
    xp, sign = array_module((bounds, prior, se, loss)), constant(np.array(directions), se)
    pieces, is_null = prior.pieces_at(se), prior.null_pieces(se)
    weights = xp.stack([pieces.weight, prior.for_error_rates().pieces_at(se).weight])
    mixture = _Mixture(
        weights, *(x[:, None] for x in (pieces.loc, pieces.scale, xp.sqrt(1 + pieces.scale**2), is_null))
    )
    bounds = xp.where(xp.isnan(bounds), 0, bounds)  # or one bad rule would spoil the others' gradient
    bound, (edges, is_covered) = sign[:, None] * bounds, _edges(mixture)
    whole = _panel_integrals(mixture, loss, edges[:-1], edges[1:], 0 * se)

    logs, is_open = mixture.log_tails(sign, bound)
    logs = xp.where(is_open[None], logs, 0)
    log_unit = frozen(logs[0])
    mass, total, _, counted, wrong = _tails(mixture, loss, edges, whole, sign, bound, log_unit).sum(1)
    if len(directions) == 1:  # the rest is a tail too, which keeps its digits however small it is
        dropped = _tails(
            mixture, loss, edges, whole, -sign, xp.where(is_open[None], -bound, -np.inf), 0 * log_unit
        )[2, 0]
    else:
        dropped = _between(mixture, loss, edges, whole, bounds)
    expected = xp.exp(logs - log_unit[None])
    is_accurate = (abs(xp.stack([mass, counted]) - expected) <= by_precision(se, 2e-9, 2e-5) * expected).all(
        0
    )
    logs = xp.where(is_open[None], logs - frozen(xp.maximum(logs, 0)), -np.inf)
    mass, counted = (xp.where(is_open & (x > 0), x, 1) for x in (mass, counted))
    terms = Terms(logs[0], dropped, total / mass, floored_log(wrong / counted), logs[1])
    return terms, is_covered & prior.is_valid() & (is_accurate | ~is_open)


def _between(mixture: _Mixture, loss: Loss, edges: Array, whole: Array, bounds: Array) -> Array:
    """The loss of what is dropped between two tails: the whole panels there, and a part at each end."""
    xp = array_module((mixture, bounds))
    lower, upper = xp.where(bounds < edges[0], edges[0], xp.where(bounds > edges[-1], edges[-1], bounds))
    is_inside = (edges[:, None] >= frozen(lower)[None]) & (edges[:, None] <= frozen(upper)[None])
    middle = frozen(lower + upper) / 2
    first, last = (
        xp.where(is_inside.any(0), side * xp.where(is_inside, side * edges[:, None], np.inf).min(0), middle)
        for side in (1, -1)
    )
    parts = _panel_integrals(mixture, loss, xp.stack([lower, last]), xp.stack([first, upper]), 0 * middle)
    return parts[2].sum(0) + product(whole[2], (is_inside[:-1] & is_inside[1:]).astype(lower.dtype))

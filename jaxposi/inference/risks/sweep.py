"""The risks of many thresholds at one standard error, as matrix products on shared nodes.

A selected z lies a gap g past a bound B. The likelihood φ(B + g - t) is a factor in (g, t) times one
in (t, B) times one in (g, B). So the posterior moments at every gap and bound are one product.
"""

from typing import NamedTuple

import numpy as np

from jaxposi.inference.kernel.shared_nodes import Nodes, bell_reach, prior_reach, shared_nodes
from jaxposi.inference.kernel.tilts import pole_between
from jaxposi.inference.risks.conjugate import conjugate_sweep
from jaxposi.inference.risks.terms import Terms, floored_log
from jaxposi.model.families import NormalMixture
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import normal
from jaxposi.numerics.elementary import exp, log
from jaxposi.numerics.moments import divide_or_zero
from jaxposi.numerics.panel_rules import BELL_HEIGHT, Rough, edges_from_zero, nodes_between, sum_and_error
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, frozen, product


class Layout(NamedTuple):
    """What is known of a sweep before its numbers are."""

    is_adjusted: bool
    directions: tuple[int, ...]  # 1 for a tail above a bound, and -1 for one below
    is_centred: bool  # whether the bounds are -B and B
    is_symmetric: bool  # whether the two tails have the same integrals
    most_panels: tuple[int, int]  # in t on each side of zero, and in the gap
    fineness: float = 1.0  # how many times closer than usual the gaps are


class _Tails(NamedTuple):
    """Along a leading axis, the selected tails. Each is turned to point upward."""

    sign: Array  # (tails,)
    bound: Array  # (tails, rules)
    is_open: Array  # false where the bound is infinite, and `bound` holds a harmless number
    low: Array  # (tails,): the least bound
    high: Array

    @property
    def furthest(self) -> Array:
        return array_module(self).maximum(-self.low, self.high).max()


def _largest_bound(like: Array) -> float:
    """Beyond this, a normal tail is too near the least float."""
    return by_precision(like, 30.0, 10.0)


def _least_mass(like: Array) -> float:
    """A sum above this lost nothing that matters to underflow."""
    return by_precision(like, 1e-290, 1e-30)


def _effect_nodes(layout: Layout, prior: Prior, se: Array, tails: _Tails) -> Nodes:
    xp, pull = array_module(tails), tails.furthest
    first, last = prior_reach(prior, se, pull, noise=0.0)
    span = xp.minimum(first.min(), -pull - bell_reach(se)), xp.maximum(last.max(), pull + bell_reach(se))
    # At zero the chance of a false sign falls as steeply as 1 / P bends between two tails.
    height = pole_between(-pull, pull)[1]
    poles = Rough(0 * height[None], 0 * height[None], height[None])
    if len(tails.sign) == 2 and layout.is_adjusted and not layout.is_centred:
        centres = frozen(tails.sign[:, None] * tails.bound).mean(0)
        has_pole = tails.is_open.all(0)
        centres = xp.where(has_pole, centres, xp.where(has_pole.any(), centres[has_pole.argmax()], 0))
        poles = poles.join(centres.min(), centres.max(), height)
    return shared_nodes(prior, xp.stack([se, se]), (pull + 1, pull + 1), span, poles, layout.most_panels[0])


def _gap_edges(layout: Layout, prior: Prior, se: Array, tails: _Tails) -> tuple[Array, Array]:
    """The panels in the gap, and whether they reach far enough."""
    xp, pull, reach = array_module(tails), tails.furthest, bell_reach(se)
    ends = tails.sign[:, None, None] * xp.stack(prior_reach(prior, se, pull, noise=1.0))[None]
    start, stop = ends.min(1) - tails.high[:, None], ends.max(1) - tails.low[:, None]
    spread = xp.sqrt(1 + frozen(prior.pieces_at(se).scale) ** 2)
    # The density of z is a bell for each piece of the prior, and a unit bell next to the bound.
    rough = Rough(start.ravel(), stop.ravel(), xp.tile(0.8 * BELL_HEIGHT * spread, len(tails.sign)))
    rough = rough.join(0, reach, 0.8 * BELL_HEIGHT)
    # Where a wide piece takes over from a narrow one, the variance has poles at about π over the
    # distance between their means. Past a gap of 4 they have too little weight to matter.
    rough = rough.join(0, 4 + xp.maximum(-tails.low.min(), 0), 4.5 / (xp.clip(pull, 4, 8) + 2))
    # An effect t short of the bound makes the density fall at the rate B - t.
    is_one_sided = layout.is_adjusted and not layout.is_centred
    rate = pull + 1 + (abs(ends).max() if is_one_sided else 0)
    rough = rough.join(0, 0, 3 / rate)
    length = xp.maximum(stop.max(), reach)
    rough = rough._replace(height=rough.height / layout.fineness)
    edges = edges_from_zero(rough, length[None], length[None], layout.most_panels[1])[:, 0]
    return edges, edges[-1] >= length


class _Chances(NamedTuple):
    """For each node and rule, the chances of what may become of z."""

    selected: Array
    dropped: Array
    log_adjustment: Array  # log P if the likelihood is divided by it, and otherwise 0
    wrong_sign: Array  # jointly with being selected; or, if adjusted, given that


def _chances(layout: Layout, tails: _Tails, t: Array, is_null: Array) -> _Chances:
    xp, is_open, bound = array_module(tails), tails.is_open[:, None], tails.bound[:, None]
    u, is_null = (tails.sign[:, None] * t[None])[:, :, None], (is_null | (t == 0))[None, :, None]
    short = xp.where(is_open, bound, normal.far_away(t) ** 0.5) - u
    is_short, exponent = short > 0, short * short * -0.5
    scaled = normal.scaled_tail(xp.where(is_short, short, -short))
    lesser = exp(exponent) * scaled
    passes, fails = xp.where(is_short, lesser, 1 - lesser), xp.where(is_short, 1 - lesser, lesser)
    # With two tails, subtract from the smaller chance, which keeps its digits.
    dropped = fails[0] if len(u) == 1 else xp.where(fails[0] < fails[1], *(fails - passes[::-1]))

    # Far from a lone tail, P underflows. So the chances are taken relative to exp(top).
    top, relative, is_empty = xp.zeros_like(dropped), passes, ~is_open.any(0)
    if layout.is_adjusted and not layout.is_centred:
        exponent = xp.where(is_short, exponent, 0)
        top = xp.where(is_empty, 0, frozen(exponent).max(0))
        relative = exp(exponent - top[None]) * xp.where(is_short, scaled, passes)
    wrong = xp.where((u < 0) | is_null, relative, 0)
    if not layout.is_centred:
        # A bound below zero also admits estimates of the other sign.
        exponent, factor = normal.tail_parts(abs(u))
        crosses = exp(xp.minimum(exponent - top[None], 0)) * factor
        wrong = xp.where(is_open & (bound < 0) & ~is_null, crosses - xp.where(u < 0, 0, fails), wrong)
    if not layout.is_adjusted:
        return _Chances(passes.sum(0), dropped, top, wrong.sum(0))
    total = xp.where(is_empty, 1, relative.sum(0))
    return _Chances(passes.sum(0), dropped, top + log(total), divide_or_zero(wrong.sum(0), total))


def _over_gaps(
    tail: _Tails, gaps: tuple[Array, Array], t: Array, masses: Array, log_chance: Array, loss: Loss
) -> Array:
    """For one tail: the integrals of the density of z and of the loss, and a bound on the latter's error."""
    xp, (gap, weight) = array_module(tail), gaps
    # Exponents are measured from the middle bound. One that is capped shows up as missing mass.
    middle, cap = (tail.low + tail.high) / 2, by_precision(t, 600.0, 60.0)
    u, bound = tail.sign * t - middle, tail.bound - middle
    lift = frozen(xp.maximum(u, 0) ** 2 / 2)
    by_gap = exp(gap[:, None] * (u[None] - gap[:, None] / 2) - lift[None])
    exponent = lift[:, None] - (bound[None] - u[:, None]) ** 2 / 2 - log_chance - normal.LOG_SQRT_2PI
    by_bound = masses[:, None] * exp(xp.minimum(exponent, cap))
    by_both = xp.where(
        tail.is_open[None], weight[:, None] * exp(xp.minimum(-gap[:, None] * bound[None], cap)), 0
    )

    centre = frozen((masses * t).sum())
    offset = (t - centre)[:, None]
    powers = xp.concatenate([by_bound, by_bound * offset, by_bound * offset**2], axis=1)
    mass, first, second = xp.split(product(by_gap, powers), 3, axis=1)
    mass = xp.where(mass > _least_mass(t), mass, 0)
    mean, square = (divide_or_zero(xp.where(mass > 0, moment, 0), mass) for moment in (first, second))
    z, density = tail.sign * (tail.bound[None] + gap[:, None]), mass * by_both
    total, error = sum_and_error(density * loss.if_selected(z, centre + mean, square - mean * mean))
    # A variance is what is left of a second moment, and inherits its rounding.
    error = error + 6 * float(np.finfo(t.dtype).eps) * (density * square).sum(0)
    return xp.stack([density.sum(0), total, frozen(error)])


def sweep(layout: Layout, bounds: Array, prior: Prior, se: Array, loss: Loss) -> tuple[Terms, Array]:
    """The risk's terms for each column of `bounds`, which has a row for each tail; and which are accurate."""
    if not layout.is_adjusted and isinstance(prior.family, NormalMixture):
        return conjugate_sweep(layout.directions, bounds, prior, se, loss)
    xp, sign = array_module((bounds, prior, se, loss)), constant(np.array(layout.directions), se)
    bound = sign[:, None] * bounds
    fits = ((abs(bound) <= _largest_bound(se)) | (bound == np.inf)).all(0)
    is_open = fits[None] & (bound < np.inf)
    low, high = (frozen(xp.where(is_open, side * bound, np.inf).min(1)) for side in (1, -1))
    low, high = xp.where(is_open.any(1), low, 0), xp.where(is_open.any(1), -high, 0)
    tails = _Tails(sign, xp.where(is_open, bound, low[:, None]), is_open, low, high)

    nodes, (edges, is_covered) = _effect_nodes(layout, prior, se, tails), _gap_edges(layout, prior, se, tails)
    if xp is np and not nodes.holds:
        return Terms(*np.zeros((5, len(fits)))), np.zeros_like(fits)
    t, masses, cautious = nodes.t, nodes.masses(prior, se[None])[0], prior.for_error_rates()
    counted = masses if cautious is prior else nodes.masses(cautious, se[None])[0]
    chances = _chances(layout, tails, t, nodes.is_null(prior, se))
    probability, counted_probability = product(xp.stack([masses, counted]), chances.selected)
    if_dropped = product(masses * loss.if_dropped(t, 0 * t), chances.dropped)
    false_sign = product(counted, chances.wrong_sign)
    if not layout.is_adjusted:
        false_sign = divide_or_zero(false_sign, counted_probability)

    copies, gaps = 2 if layout.is_symmetric else 1, nodes_between(edges)
    each_tail = [_Tails(*(field[index] for field in tails)) for index in range(len(sign) // copies)]
    integrals = [_over_gaps(tail, gaps, t, masses, chances.log_adjustment, loss) for tail in each_tail]
    mass, total, error = copies * xp.stack(integrals).sum(0)
    # The density of z has a known integral, which shows whether any of it was lost.
    expected, tolerance = 1 if layout.is_adjusted else probability, by_precision(se, 2e-9, 1e-5)
    # Mass that is lost to capped exponents lies far out, where the loss is up to 50 times its mean.
    allowed = xp.where(edges[-1] * (high - low).max() / 2 > 300, tolerance / 50, tolerance)
    is_accurate = (abs(mass - expected) <= allowed * expected) & (error <= 10 * tolerance * abs(total))
    is_accurate &= xp.minimum(probability, counted_probability) > _least_mass(se) ** 0.75
    is_empty = ~is_open.any(0)
    terms = Terms(
        xp.where(is_empty, -np.inf, floored_log(probability)),
        if_dropped,
        divide_or_zero(total, mass),
        floored_log(false_sign),
        xp.where(is_empty, -np.inf, floored_log(counted_probability)),
    )
    return terms, fits & nodes.holds & prior.is_valid() & (is_empty | is_accurate & is_covered)


def sweep_rules(layout: Layout, rule: Rule, prior: Prior, se: Array, loss: Loss) -> tuple[Terms, Array]:
    """`sweep` for a rule whose parameters are vectors."""
    xp = array_module((rule, prior, se, loss))
    ends = [xp.atleast_1d(xp.asarray(rule.bounds()[sign > 0], se.dtype)) for sign in layout.directions]
    terms, served = sweep(layout, xp.stack(xp.broadcast_arrays(*ends)), prior, se, loss)
    return terms, served & rule.is_valid()

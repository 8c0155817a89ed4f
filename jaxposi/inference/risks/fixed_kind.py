"""The risk of the fixed kind under a mixture, as matrix products on nodes in t = β / se.

A selected z lies a gap g past a bound B. The likelihood φ(B + g - t) / P(t) is a factor in (g, t) times
one in (t, B) times one in (g, B). So the posterior's moments at every gap and bound are one product.
Far past the bound P is 1, and the rest of the integral is that of the random kind.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxposi.inference.kernel.tilts import pole_between
from jaxposi.inference.risks.mixture import Mixture, largest_exponent
from jaxposi.inference.risks.random_kind import integrate_z, marks_of_tails, z_edges
from jaxposi.inference.risks.terms import Tails, Terms, floored_log
from jaxposi.model.losses import Loss
from jaxposi.numerics import normal
from jaxposi.numerics.elementary import exp
from jaxposi.numerics.panel_rules import (
    BELL_HEIGHT,
    MOST_PANELS,
    Rough,
    bell_reach,
    nodes_between,
    panel_edges,
    points_per_panel,
)
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, frozen, product
from jaxposi.numerics.quadrature import error_of_terms


def _longest_gap(like: Array) -> float:
    """Past a gap G, dividing by P adds a mass of at most Φ(-G / 2)²: 1e-11, or 5e-8 in float32."""
    return by_precision(like, 9.0, 7.0)


def widest_band(like: Array) -> float:
    """Over this range of bounds the likelihood's factors reach exp(66), or exp(225) on NumPy."""
    return 18.0 if array_module(like) is np else 9.0


class _Panels(NamedTuple):
    """How many a compiled program has. NumPy takes as many as each prior needs."""

    effects: int | None = None
    gaps: int | None = None
    far: int | None = None

    @classmethod
    def enough(cls, tails: Tails, count: int) -> "_Panels":
        """For any scales from 0.001 to 1,000 standard errors, and any centres."""
        if tails.is_symmetric:
            return cls(min(10 + 2 * count, 20), 7, min(3 + 3 * count, 18))
        return cls(25 + 6 * count, 10 if tails.is_centred else 16, 10 + 10 * count)


class _Nodes(NamedTuple):
    """Nodes in t, followed by the point masses. If the tails are symmetric, each stands for t and -t."""

    t: Array
    masses: Array  # under each set of weights
    is_null: Array
    suffice: Array


def _effect_nodes(tails: Tails, mixture: Mixture, low: Array, high: Array, panels: int | None) -> _Nodes:
    """For bounds from `low` to `high`, which have an entry for each tail."""
    xp, sign, sds = array_module(low), constant(np.array(tails.signs), low), bell_reach(low)
    loc, scale = frozen((mixture.loc, mixture.scale))
    # A piece this narrow has less variance than the rounding of its place adds.
    is_point = scale <= by_precision(low, 1e-7, 3e-4) * abs(loc) + by_precision(low, 1e-100, 1e-15)
    if mixture.side is None:
        # Pr(S) is made where a piece meets a bound, until that is so far out that it underflows.
        spread = xp.sqrt(1 + scale**2)
        pull = xp.clip((high[None] - sign[None] * loc) / spread, 0, math.sqrt(2 * largest_exponent(low)))
        reach = scale * xp.maximum(sds, (scale * pull + sds) / spread)
        start, stop = loc - reach.max(1, keepdims=True), loc + reach.max(1, keepdims=True)
        # Times a unit bell, a piece is narrower than either.
        height = BELL_HEIGHT * scale / xp.sqrt(1 + xp.minimum(scale, 1 / xp.maximum(scale, 1)) ** 2)
        lower, upper = start.min(), stop.max()
    else:
        # As for a bell: x² exp(-x) / 2 falls to 1e-10, or 1e-6. Over that, panels may grow geometrically.
        start, stop, height, reach = loc, loc, 3 * scale, by_precision(low, 29, 19) * scale
        lower = xp.minimum((loc - reach).min(), -high.max() - sds)
        upper = xp.maximum((loc + reach).max(), high.max() + sds)
    near = sign * (low - 3), sign * (high + _longest_gap(low) + sds)
    rough = [
        Rough(start, stop, xp.where(is_point, 1e9, height)),
        Rough(xp.minimum(*near), xp.maximum(*near), 0.85 * BELL_HEIGHT),
        # A false sign falls as steeply at zero as 1 / P bends between two tails.
        Rough(0, 0, pole_between(0, 2 * abs(high).max())[1]),
    ]
    if len(sign) == 2 and not tails.is_centred:
        middles = xp.stack([sign[0] * (ends[0] - ends[1]) / 2 for ends in (low, high)])
        rough.append(Rough(middles.min(), middles.max(), pole_between(0, high.sum())[1]))
    edges, needed = panel_edges(rough, None if tails.is_symmetric else lower, upper + 1e-3, panels)
    if mixture.side is not None and not tails.is_symmetric:
        edges = xp.sort(xp.append(edges, loc[::2]))  # each Laplace law has a kink at its centre
    t, widths = nodes_between(edges)
    on_line = product(mixture.weights, mixture.shapes(t, is_point)) * widths[None]
    points, is_null = mixture.loc, mixture.is_null | (loc == 0)
    on_points = xp.where(is_point.T, mixture.weights, 0)
    if tails.is_symmetric:  # every point mass is then at zero
        points, on_points, is_null = points[0], on_points.sum(1, keepdims=True) / 2, is_null[0]
    return _Nodes(
        xp.append(t, points),
        xp.concatenate([on_line, on_points], axis=1),
        xp.append(xp.zeros(len(t), bool), is_null),
        needed <= MOST_PANELS,
    )


def _gaps(tails: Tails, steepest: Array, panels: int | None) -> tuple[Array, Array]:
    """Panels that double from `3 / steepest`, since an effect d short of a bound has a gap of about 1 / d.

    They level off where the pieces take over from each other, which is smoother if all have one centre.
    """
    xp, longest, knee = array_module(steepest), _longest_gap(steepest), 2.5 if tails.is_symmetric else 1.4
    first = xp.minimum(3 / (steepest * knee), 0.5)
    doublings = xp.log2(1 + math.expm1(longest / knee) / first)
    count = panels or math.ceil(doublings)
    shares = constant(np.arange(count + 1) / count, steepest)
    return nodes_between(knee * xp.log1p(first * (2 ** (doublings * shares) - 1)))


class _Chances(NamedTuple):
    """For each node and rule, the chances of what may become of z."""

    selected: Array
    dropped: Array
    wrong_sign: Array  # given that it is selected
    exponent: Array  # for each tail too: z has the density exp(exponent) × factor on its bound
    factor: Array


def _chances(tails: Tails, bounds: Array, u: Array, is_null: Array) -> _Chances:
    """`u` is t times each tail's sign."""
    xp, u, is_null = array_module(u), u[:, :, None], is_null[None, :, None]
    short = bounds[:, None] - u
    # Far from the bounds P underflows, so the chances are relative to exp(-nearest² / 2).
    is_short, nearest = short > 0, xp.maximum(short.min(0, keepdims=True), 0)
    exponent = (nearest - short) * (nearest + short) / 2
    lesser = xp.exp(exponent) * normal.scaled_tail(xp.where(is_short, short, -short))
    passes, fails = xp.where(is_short, lesser, 1 - lesser), xp.where(is_short, 1 - lesser, lesser)
    total = passes.sum(0)
    selected, inverse = xp.exp(nearest[0] * nearest[0] / -2) * total, 1 / total
    # With two tails, subtracting from the smaller chance keeps the digits.
    dropped = fails[0] if len(u) == 1 else xp.where(short[0] < short[1], *(fails - passes[::-1]))
    wrong = xp.where((u < 0) | is_null, passes, 0)
    if not tails.is_centred:
        # A bound below zero also admits estimates of the other sign.
        crosses = xp.exp(xp.minimum((nearest - u) * (nearest + u) / 2, 0)) * normal.scaled_tail(abs(u))
        wrong = xp.where((bounds[:, None] < 0) & ~is_null, crosses - xp.where(u < 0, 0, fails), wrong)
    return _Chances(
        selected,
        xp.where(nearest[0] > 0, 1 - selected, dropped),
        wrong.sum(0) * inverse,
        exponent,
        inverse * math.exp(-normal.LOG_SQRT_2PI),
    )


def _near_bound(
    sign: int, bound: Array, gaps: tuple[Array, Array], u: Array, mass: Array, on_bound: tuple, loss: Loss
) -> Array:
    """Over one tail's gaps: the integrals of the density of z and the loss. NumPy adds its size and error."""
    xp, (gap, weight), (exponent, factor), most = array_module(u), gaps, on_bound, largest_exponent(u)
    # Exponents are measured from the middle bound, and shared out so that no factor overflows.
    middle = frozen(bound.min() + bound.max()) / 2
    lift = frozen(xp.clip(u - middle, 0, 30) ** 2 / 2)
    by_gap = gap[:, None] * ((u - middle)[None] - gap[:, None] / 2) - lift[None]
    by_gap = exp(xp.maximum(xp.where(u[None] < middle + 30, by_gap, -np.inf), -2 * most))
    by_bound = xp.exp(xp.minimum(exponent + lift[:, None], most)) * factor
    by_both = weight[:, None] * xp.exp(gap[:, None] * (middle - bound)[None])

    # Moments are taken about the mean of the effects near the bound, which keeps the digits of a variance.
    near = frozen(mass / (1 + ((u - middle) / 8) ** 2) ** 2)
    centre = (near * frozen(u)).sum() / (near.sum() + 1e-30)
    powers = mass, mass * (u - centre), mass * (u - centre) ** 2
    total, first, second = (product(by_gap, power[:, None] * by_bound) for power in powers)
    is_held = total > math.exp(-most)
    inverse = xp.where(is_held, 1 / xp.where(is_held, total, 1), 0)
    mean, square, density = first * inverse, second * inverse, total * by_both
    z = bound[None] + gap[:, None]
    losses = density * loss.if_selected(sign * z, sign * (centre + mean), square - mean * mean)
    sums = [density.sum(0), losses.sum(0)]
    if xp is np:
        of_panels = error_of_terms(losses.reshape(points_per_panel(u), -1, len(bound))).sum(0)
        # A variance is what is left of a second moment, and inherits its rounding.
        sums += [abs(losses).sum(0), of_panels + 1e-15 * (density * square).sum(0)]
    return xp.stack(sums)


def fixed_terms(tails: Tails, bounds: Array, mixture: Mixture, loss: Loss) -> tuple[Terms, Array]:
    """The terms for each column of `bounds`, which has a row for each tail; and which are accurate.

    The bounds of a tail may differ by up to `widest_band`.
    """
    xp, sign = array_module(bounds), constant(np.array(tails.signs)[:, None], bounds)
    panels = _Panels() if xp is np else _Panels.enough(tails, len(mixture.loc))
    low, high, copies = frozen(bounds.min(1)), frozen(bounds.max(1)), 1 + tails.is_symmetric
    nodes = _effect_nodes(tails, mixture, low, high, panels.effects)
    u, (mass, counted) = sign * nodes.t[None], nodes.masses
    chances = _chances(tails, bounds, u, nodes.is_null)

    # An effect counts towards the nearer bound only.
    short = high[:, None] - frozen(u)
    gaps = _gaps(tails, xp.maximum(short.min(0).max(), 0) + 1, panels.gaps)
    if tails.is_symmetric:
        on_bound = chances.exponent.reshape(u.size, -1), xp.tile(chances.factor, (2, 1))
        sums = _near_bound(1, bounds[0], gaps, u.ravel(), xp.tile(mass, 2), on_bound, loss)
        sign, bounds = sign[:1], bounds[:1]
    else:
        sums = sum(
            _near_bound(side, bounds[k], gaps, u[k], mass, (chances.exponent[k], chances.factor), loss)
            for k, side in enumerate(tails.signs)
        )
    edges, suffice = z_edges(tails, mixture, panels.far)
    marks = marks_of_tails(edges, sign, bounds + _longest_gap(bounds))
    far = integrate_z(mixture, loss, edges, marks, xp.zeros_like(bounds), with_signs=False).sum(1)
    density, total = copies * (sums[:2] + far[:2])

    probability, counted_probability = copies * product(nodes.masses, chances.selected)
    terms = Terms(
        floored_log(probability),
        copies * product(mass * loss.if_dropped(nodes.t, 0 * nodes.t), chances.dropped),
        total / xp.maximum(density, 1e-30),
        floored_log(copies * product(counted, chances.wrong_sign)),
        floored_log(counted_probability),
    )
    # The density of z integrates to 1, which shows whether any of it was lost.
    is_accurate = (abs(density - 1) <= (2e-9 if xp is np else 1e-3)) & nodes.suffice & suffice
    if xp is np:
        # The panels' error is overstated. Past the promised thresholds, it does not repay a slow `RiskJob`.
        allowed = np.where(abs(bounds).max(0) <= 8, 2e-8, 1e-6)
        is_accurate &= sums[3] <= allowed * (sums[2] + abs(far[1]))
    return terms, is_accurate

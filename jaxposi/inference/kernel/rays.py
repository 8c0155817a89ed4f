"""Integrates a log-concave integrand outward from one point, by the trapezoid rule."""

from typing import NamedTuple

import numpy as np

from jaxposi.inference.kernel.integrand import Integrand, Window
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt
from jaxposi.numerics import trapezoid
from jaxposi.numerics.elementary import exp, rsqrt
from jaxposi.numerics.loops import while_loop
from jaxposi.numerics.moments import Moments, divide_or_zero
from jaxposi.numerics.precision import Array, array_module, by_precision, contract, frozen


class _Ray(NamedTuple):
    origin: Array
    is_upward: Array
    is_open: Array  # the integrand dies away before the window's other end
    decay: Array = None  # if folded, the integrand at distance r behind is `exp(-decay * r)` of that ahead


def _from_an_end(integrand: Integrand, window: Window) -> _Ray:
    """From the end where the integrand is cut off, or else the one nearer the poles."""
    xp = array_module(window.peak)
    hard_lower, hard_upper = window.lower <= integrand.lower, window.upper >= integrand.upper
    assert not isinstance(integrand.tilt, RuleTilt)
    is_upward = hard_lower | ~hard_upper & (integrand.tilt.nearest_pole()[0] < window.peak)
    return _Ray(xp.where(is_upward, window.lower, window.upper), is_upward, ~(hard_lower & hard_upper))


def _folded(integrand: Integrand, window: Window) -> _Ray:
    """From midway between the bounds. P(t) is symmetric there, so each node serves both sides."""
    xp = array_module(window.peak)
    assert isinstance(integrand.tilt, Likelihood)
    centre, end = integrand.tilt.nearest_pole()[0], _from_an_end(integrand, window)
    # Nodes that moved with the centre would spoil the derivatives of a very narrow bell.
    folds = (window.lower < centre) & (centre < window.upper) & (window.upper - window.lower > 0.3)
    origin = xp.where(folds, centre, end.origin)
    of_prior = (integrand.slope - integrand.curvature * origin / integrand.scale) / integrand.scale
    slope = xp.where(folds, of_prior + (integrand.tilt.z - origin), 0)
    return _Ray(
        origin,
        xp.where(folds, slope >= 0, end.is_upward),
        (window.lower > integrand.lower) & (window.upper < integrand.upper),
        xp.where(folds, xp.where(slope >= 0, 2 * slope, -2 * slope), np.inf),
    )


def _longest_step(integrand: Integrand, ray: _Ray, span: Array, rule: trapezoid.HalfLineRule) -> Array:
    """The step h that keeps the error below `10 ** -digits`.

    A bell of precision p costs `exp(-2π² / (p h²))`, so `1 / h² ≥ 0.117 p digits`. A pole at height a
    costs `exp(-2π a / h)`, so `1 / h² ≥ 0.134 (digits / a)²`. Both get about 30% more for the variance.
    The zeros of Φ beside each bound count as a pole at height 3.8, an empirical value.
    """
    xp = array_module(span)
    assert not isinstance(integrand.tilt, RuleTilt)
    centre, height = integrand.tilt.nearest_pole()
    ahead = xp.where(ray.is_upward, centre - ray.origin, ray.origin - centre)
    passes_pole = (ahead > 0.05 * height) & (ahead < span)
    of_bell = 0.156 * rule.digits * (1 + integrand.curvature / integrand.scale**2)
    of_poles = rule.digits**2 * (0.012 + xp.where(passes_pole, 0.17 / height**2, 0))
    distance = xp.maximum(height, xp.maximum(-ahead, ahead - span))
    step = xp.minimum(rsqrt(of_bell + of_poles), distance / rule.pole_height)
    # A steep fall from a hard end still gets three blocks of nodes.
    return xp.minimum(step, span / float(rule.nodes[2, -1]))


def integrate_on_ray(integrand: Integrand, window: Window, is_folded: bool) -> tuple[Moments, Array]:
    """The moments, and which rows they hold for. The rest have too long a window, or two hard ends."""
    xp = array_module(window.peak)
    peak = window.peak
    rule = (trapezoid.even_rule if is_folded else trapezoid.edge_rule)(by_precision(peak, 10.0, 6.5))
    ray = (_folded if is_folded else _from_an_end)(integrand, window)
    span = frozen(xp.maximum(window.upper - ray.origin, ray.origin - window.lower))
    step = _longest_step(frozen(integrand), frozen(ray), span, rule)
    holds = ray.is_open & (span <= step * float(rule.nodes[-1, -1]))
    span, step = xp.where(holds, span, 0), xp.where(holds, step, 0)
    stride = xp.where(ray.is_upward, step, -step)
    nodes, weights = xp.asarray(rule.nodes, peak.dtype), xp.asarray(rule.weights, peak.dtype)
    reached = xp.append(0, nodes[:, -1])

    def sums_about_peak(block: Array, values: Array, stride: Array) -> list[Array]:
        mass, first, second = contract(weights[block], values)
        start, first = (ray.origin - peak) + stride * nodes[block, 0], stride * first
        return [mass, start * mass + first, start * (start * mass + 2 * first) + stride * stride * second]

    def add_block(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        block, totals = state
        steps = nodes[block].reshape(-1, *[1] * peak.ndim)
        t = ray.origin + stride * steps
        values = exp(integrand.exponent_change(peak, t)) * integrand.tilt.factor(t)
        sides = [sums_about_peak(block, values, stride)]
        if is_folded:
            sides.append(sums_about_peak(block, values * exp(-ray.decay * step * steps), -stride))
        is_active = reached[block] * step < span
        return block + 1, [
            xp.where(is_active, sum(parts, total), total)
            for total, *parts in zip(totals, *sides, strict=True)
        ]

    zero = xp.zeros_like(peak)
    _, (mass, first, second) = while_loop(
        lambda state: (reached[state[0]] * step < span).any(), add_block, (xp.int32(0), [zero] * 3)
    )
    mean = divide_or_zero(first, mass)
    return Moments(zero, mass * step, mean, divide_or_zero(second, mass) - mean * mean), holds

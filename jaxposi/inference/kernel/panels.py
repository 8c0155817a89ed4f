"""Integrates any integrand with Gauss-Legendre panels, fitted to each row."""

import jax
import numpy as np

from jaxposi.inference.kernel.integrand import Integrand, Window
from jaxposi.inference.kernel.tilts import RuleTilt
from jaxposi.numerics import quadrature
from jaxposi.numerics.elementary import exp
from jaxposi.numerics.moments import Moments, divide_or_zero, mix, relative_to
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


def integrate_in_panels(integrand: Integrand, window: Window, points: int) -> Moments:
    """A log-concave integrand's panels follow from its poles. Any other's errors are measured."""
    xp = array_module(window.peak)
    is_log_concave, peak, tilt = integrand.is_log_concave, window.peak, integrand.tilt
    rounding = np.finfo(peak.dtype).eps

    def add_panel(state: tuple[Moments, Array], left: Array, right: Array, forced: Array) -> tuple:
        total, least_log_mass = state
        t = quadrature.panel_nodes(left, right, points)
        exponent, half = integrand.exponent_change(peak, t), (right - left) / 2
        if is_log_concave:
            top, heights = xp.zeros_like(half), exp(exponent)
        else:
            exponent = xp.where(half > 0, exponent, -np.inf)
            top = xp.maximum(frozen(exponent).max(0), -1e30)
            heights = relative_to(exponent, top)
        mass, first, second, roughness = quadrature.panel_sums(heights * tilt.factor(t))
        centre = divide_or_zero(first, mass)
        spread = divide_or_zero(second, mass) - centre * centre
        panel = Moments(top, mass * half, (left - peak) + half * (1 + centre), half * half * spread)
        if is_log_concave:
            return (_join(total, panel), least_log_mass), None

        # Even a refused panel is right to a factor of a thousand, so it bounds the total from below.
        # Without that, a far tail that comes first would be held to its own tiny mass.
        least_log_mass = xp.fmax(least_log_mass, frozen(panel.log_mass) - 7)
        if integrand.prior.smoothness == "analytic" and not isinstance(tilt, RuleTilt):
            # This estimate overstates the error some hundred times, as bench.accuracy shows.
            error, tolerance = quadrature.analytic_error(roughness, mass), by_precision(t, 1e-6, 1e-4)
        else:
            error, tolerance = roughness, by_precision(t, 1e-8, 1e-5)
        known = xp.fmax(xp.fmax(total.log_mass, panel.log_mass), least_log_mass)
        # A rule's own functions may subtract terms as large as t².
        size = (left + tilt.origin) ** 2 / 10 if isinstance(tilt, RuleTilt) else 0
        # Roughness at the level of rounding cannot be removed by a shorter panel.
        noise = 100 * rounding * mass * (1 + abs(top) + abs(left) + size)
        error_ratio = xp.where(
            forced | (roughness < noise), 0, error * half / (tolerance * xp.exp(known - top))
        )
        error_ratio = frozen(xp.where(xp.isnan(error_ratio), 0, error_ratio))
        panel = panel._replace(factor=xp.where(error_ratio > 1, 0, panel.factor))
        return (mix(jax.tree.map(lambda *pair: xp.stack(pair), total, panel)), least_log_mass), error_ratio

    def next_edge(_: tuple[Moments, Array], left: Array) -> Array:
        if is_log_concave or isinstance(tilt, RuleTilt):
            return left + integrand.widest(left)
        # Far from both the prior's centre and the peak, panels grow in proportion to the distance.
        stride = xp.minimum(abs(left), abs(left - peak)) / 8
        return left + xp.maximum(integrand.widest(left), stride)

    zero = xp.zeros_like(peak)
    start = (Moments(zero, zero, zero, zero), zero - np.inf)
    (total, _), finished = quadrature.integrate_adaptively(
        add_panel, start, window.lower, window.upper, next_edge
    )
    return total._replace(factor=xp.where(finished, total.factor, np.nan))


def _join(first: Moments, second: Moments) -> Moments:
    """`mix` for two parts that have the same exponent."""
    mass = first.factor + second.factor
    share, offset = divide_or_zero(second.factor, mass), second.mean - first.mean
    var = first.var + share * (second.var - first.var + (1 - share) * offset * offset)
    return Moments(first.exponent, mass, first.mean + share * offset, var)

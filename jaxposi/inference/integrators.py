"""The quadrature rules that users can name."""

import dataclasses
import functools
import math
import numbers
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.integrand import Integrand, Window
from jaxposi.inference.tilts import Likelihood
from jaxposi.numerics import quadrature
from jaxposi.numerics.moments import Moments, divide_or_zero, mix, relative_to
from jaxposi.numerics.precision import Array, by_precision


@dataclasses.dataclass(frozen=True)
class Integrator:
    nodes: int
    node_range: ClassVar[tuple[int, int]]

    def __post_init__(self) -> None:
        fewest, most = self.node_range
        if not isinstance(self.nodes, numbers.Integral) or not fewest <= self.nodes <= most:
            raise ValueError(f"nodes must be a whole number from {fewest} to {most}, not {self.nodes!r}")

    def integrate(self, integrand: Integrand, window: Window) -> Moments:
        """The integrand's moments, with the mean measured from the peak and the mass relative to it."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Grid(Integrator):
    """A grid of Gauss-Legendre panels, fitted to each row and each component of the prior.

    Panels are short near the kinks and poles of the integrand and long elsewhere. The default
    meets the library's stated accuracy for every prior and rule.

    Args:
        nodes: The nodes in five panels, which is about what an ordinary row needs. A hard row gets
            more panels of the same kind.
    """

    nodes: int = 96
    node_range: ClassVar[tuple[int, int]] = (5, 1280)

    def integrate(self, integrand: Integrand, window: Window) -> Moments:
        points = max(3, math.ceil(self.nodes / 5))
        result = _add_panels(integrand, window, points)
        if integrand.prior.smoothness != "unknown":
            return result
        other = _add_panels(integrand, window, points + points // 2 + 1)
        tolerance, spread = by_precision(result.mean, 1e-6, 1e-3), jnp.sqrt(result.var)
        differ = (jnp.abs(other.log_mass - result.log_mass) > tolerance) | (
            jnp.abs(other.mean - result.mean) + jnp.abs(jnp.sqrt(other.var) - spread)
            > tolerance * (1 + spread)
        )
        return other._replace(factor=jnp.where(differ, jnp.nan, other.factor))


def _add_panels(integrand: Integrand, window: Window, points: int) -> Moments:
    # A log-concave integrand has no surprises. For any other, each panel's error is measured.
    trusted, peak = integrand.is_log_concave, window.peak
    rounding = jnp.finfo(peak.dtype).eps

    def add_panel(state: tuple[Moments, Array], left: Array, right: Array, forced: Array) -> tuple:
        total, least_log_mass = state
        t = quadrature.panel_nodes(left, right, points)
        exponent, half = integrand.exponent_change(peak, t), (right - left) / 2
        if trusted:
            top, heights = jnp.zeros_like(half), jnp.exp(exponent)
        else:
            exponent = jnp.where(half > 0, exponent, -jnp.inf)
            top = jnp.maximum(lax.stop_gradient(exponent).max(0), -1e30)
            heights = relative_to(exponent, top)
        mass, first, second, roughness = quadrature.panel_sums(integrand.tilt.factor(t, heights))
        centre = divide_or_zero(first, mass)
        spread = divide_or_zero(second, mass) - centre * centre
        panel = Moments(top, mass * half, (left - peak) + half * (1 + centre), half * half * spread)
        if trusted:
            return (_join(total, panel), least_log_mass), None

        # Even a refused panel shows how much mass there is at least, which lets slopes far below go.
        least_log_mass = jnp.fmax(least_log_mass, lax.stop_gradient(panel.log_mass) - 7)
        if integrand.prior.smoothness == "analytic":
            # This estimate overstates the error some hundred times, as bench.accuracy shows.
            error, tolerance = quadrature.analytic_error(roughness, mass), by_precision(t, 1e-6, 1e-4)
        else:
            error, tolerance = roughness, by_precision(t, 1e-8, 1e-5)
        known = jnp.fmax(jnp.fmax(total.log_mass, panel.log_mass), least_log_mass)
        noise = 100 * rounding * mass * (1 + jnp.abs(top) + jnp.abs(left))
        strain = jnp.where(forced | (roughness < noise), 0, error * half / (tolerance * jnp.exp(known - top)))
        strain = lax.stop_gradient(jnp.where(jnp.isnan(strain), 0, strain))
        panel = panel._replace(factor=jnp.where(strain > 1, 0, panel.factor))
        return (mix(jax.tree.map(lambda *pair: jnp.stack(pair), total, panel)), least_log_mass), strain

    def next_edge(_: tuple[Moments, Array], left: Array) -> Array:
        if trusted:
            return left + integrand.widest(left)
        # A window that is very long only for safety's sake is crossed in strides.
        stride = jnp.minimum(jnp.abs(left), jnp.abs(left - peak)) / 8
        return left + jnp.maximum(integrand.widest(left), stride)

    zero = jnp.zeros_like(peak)
    start = (Moments(zero, zero, zero, zero), zero - jnp.inf)
    (total, _), finished = quadrature.march(add_panel, start, window.lower, window.upper, next_edge)
    return total._replace(factor=jnp.where(finished, total.factor, jnp.nan))


def _join(first: Moments, second: Moments) -> Moments:
    """`mix` for two parts that have the same exponent."""
    mass = first.factor + second.factor
    share, offset = divide_or_zero(second.factor, mass), second.mean - first.mean
    var = first.var + share * (second.var - first.var + (1 - share) * offset * offset)
    return Moments(first.exponent, mass, first.mean + share * offset, var)


@functools.cache
def _hermite_rule(nodes: int) -> tuple[Array, Array]:
    x, weights = np.polynomial.hermite.hermgauss(nodes)
    return x, np.exp(np.log(weights) + x * x)


@dataclasses.dataclass(frozen=True)
class GaussHermite(Integrator):
    """Gauss-Hermite quadrature on each component of a `NormalMixture`, for the mean and variance.

    The nodes span the component's adjusted posterior, and a sinh map draws them towards the poles
    of `1 / P(β)`. Its cost is fixed, so its error grows with the threshold and with the width of
    the prior. Summaries that integrate up to a point, such as quantiles, use `Grid()`.

    Args:
        nodes: The nodes for each component.
    """

    nodes: int = 64
    node_range: ClassVar[tuple[int, int]] = (2, 320)

    def integrate(self, integrand: Integrand, window: Window) -> Moments:
        peak, tilt = window.peak, lax.stop_gradient(integrand.tilt)
        centre, height = peak, window.upper - window.lower
        if isinstance(tilt, Likelihood):
            centre = jnp.where(
                tilt.inside, jnp.clip(peak, tilt.lower, tilt.upper), (tilt.lower + tilt.upper) / 2
            )
            centre = jnp.clip(centre, window.lower, window.upper)
            height = jnp.where(tilt.inside, 3.0, jnp.minimum(3.0, 6 / (tilt.upper - tilt.lower)))
        first, last = (jnp.arcsinh((end - centre) / height) for end in (window.lower, window.upper))

        x, weights = _hermite_rule(self.nodes)
        extent = max(math.sqrt(integrand.depth), 0.9 * x[-1])
        x, weights = (jnp.asarray(v / extent, peak.dtype).reshape(-1, *[1] * peak.ndim) for v in (x, weights))
        u = (first + last) / 2 + (last - first) / 2 * x
        t = centre + height * jnp.sinh(u)
        masses = weights * (last - first) / 2 * height * jnp.cosh(u) * integrand.tilt.factor(t)
        return mix(Moments(integrand.exponent_change(peak, t), masses, t - peak, jnp.zeros_like(t)))

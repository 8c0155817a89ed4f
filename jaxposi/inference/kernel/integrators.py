"""The quadrature rules: those that users can name, and the default."""

import dataclasses
import functools
import math
import numbers
from typing import ClassVar

import numpy as np

from jaxposi.inference.kernel.integrand import Integrand, Window
from jaxposi.inference.kernel.panels import integrate_in_panels
from jaxposi.inference.kernel.rays import integrate_on_ray
from jaxposi.inference.kernel.tilts import Likelihood
from jaxposi.numerics.moments import Moments, mix
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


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
        xp = array_module(window.peak)
        points = max(3, math.ceil(self.nodes / 5))
        result = integrate_in_panels(integrand, window, points)
        if integrand.prior.smoothness != "unknown":
            return result
        other = integrate_in_panels(integrand, window, points + points // 2 + 1)
        tolerance, spread = by_precision(result.mean, 1e-6, 1e-3), xp.sqrt(result.var)
        differ = (abs(other.log_mass - result.log_mass) > tolerance) | (
            abs(other.mean - result.mean) + abs(xp.sqrt(other.var) - spread) > tolerance * (1 + spread)
        )
        return other._replace(factor=xp.where(differ, np.nan, other.factor))


@dataclasses.dataclass(frozen=True)
class RayThenGrid(Grid):
    """The default for a log-concave integrand: the trapezoid rule, and panels for the rows that it leaves."""

    is_folded: bool = False

    def integrate(self, integrand: Integrand, window: Window) -> Moments:
        xp = array_module(window.peak)
        on_ray, holds = integrate_on_ray(integrand, window, self.is_folded)
        rest = super().integrate(
            integrand, window._replace(upper=xp.where(holds, window.lower, window.upper))
        )
        return Moments(*(xp.where(holds, *pair) for pair in zip(on_ray, rest, strict=True)))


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
        xp = array_module(window.peak)
        peak, tilt = window.peak, frozen(integrand.tilt)
        centre, height = peak, window.upper - window.lower
        if isinstance(tilt, Likelihood):
            centre = xp.where(
                tilt.inside, xp.clip(peak, tilt.lower, tilt.upper), (tilt.lower + tilt.upper) / 2
            )
            centre = xp.clip(centre, window.lower, window.upper)
            height = xp.where(tilt.inside, 3.0, xp.minimum(3.0, 6 / (tilt.upper - tilt.lower)))
        first, last = (xp.arcsinh((end - centre) / height) for end in (window.lower, window.upper))

        x, weights = _hermite_rule(self.nodes)
        extent = max(math.sqrt(integrand.depth), 0.9 * x[-1])
        x, weights = (xp.asarray(v / extent, peak.dtype).reshape(-1, *[1] * peak.ndim) for v in (x, weights))
        u = (first + last) / 2 + (last - first) / 2 * x
        t = centre + height * xp.sinh(u)
        masses = weights * (last - first) / 2 * height * xp.cosh(u) * integrand.tilt.factor(t)
        return mix(Moments(integrand.exponent_change(peak, t), masses, t - peak, xp.zeros_like(t)))

"""One piece of a prior times a tilt: its values, and the window that holds its mass."""

from typing import NamedTuple

import numpy as np

from jaxposi.inference.kernel.tilts import RuleTilt, Tilt
from jaxposi.model.priors import Prior
from jaxposi.numerics.elementary import rsqrt
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen
from jaxposi.numerics.quadrature import width_near_pole


class Window(NamedTuple):
    """Where to integrate. None of it carries a derivative, except an end that is also the piece's."""

    lower: Array
    upper: Array
    peak: Array  # a point where the integrand is near its highest
    is_cut_short: Array  # the envelope never decays, so the window ends at an arbitrary far point


class Integrand(NamedTuple):
    """`exp(prior.log_shape(t / scale)) * tilt(t)` on `[lower, upper]`, with t centred on the piece."""

    prior: Prior
    tilt: Tilt
    scale: Array
    lower: Array
    upper: Array
    curvature: Array
    slope: Array

    @property
    def depth(self) -> float:
        """How far the log integrand falls before the rest is left out: to 1e-13, or 1e-8 in float32."""
        return by_precision(self.scale, 30.0, 18.5)

    @property
    def is_log_concave(self) -> bool:
        return self.prior.smoothness == "quadratic" and not isinstance(self.tilt, RuleTilt)

    def _quadratic_change(self, origin: Array, t: Array) -> Array:
        inverse = 1 / self.scale
        return (t - origin) * inverse * (self.slope - self.curvature * inverse * (t + origin) / 2)

    def exponent_change(self, origin: Array, t: Array) -> Array:
        """`exponent(t) - exponent(origin)`."""
        if self.is_log_concave:
            of_prior = self._quadratic_change(origin, t)
        else:
            of_prior = self.prior.log_shape(t / self.scale) - self.prior.log_shape(origin / self.scale)
        return of_prior + self.tilt.envelope_change(origin, t)

    def widest(self, t: Array) -> Array:
        """The widest panel from t that the known features of the integrand allow."""
        xp = array_module(t)
        # A bell falls by `depth` at this many of its sds. With 2% to spare, two panels cover it.
        reach = 1.02 * (2 * self.depth) ** 0.5
        width = self.tilt.widest(t, reach * self.scale * rsqrt(self.curvature + self.scale**2))
        if self.is_log_concave:
            return xp.minimum(width, reach * self.scale * rsqrt(self.curvature))
        # A Student's t has poles at ± i scale √df. Nearer ones show in the panel's measured error.
        for centre in (0, self.lower, self.upper) if self.prior.smoothness == "unknown" else (0,):
            width = xp.fmin(width, width_near_pole(t, centre, 1.5 * self.scale, ellipse=2.4))
        return width

    def window(self) -> Window:
        xp = array_module(self.tilt)
        lower, upper, peak, is_cut_short = frozen(self)._find_window()
        is_empty = ~(self.lower < self.upper)
        lower = xp.where(lower <= self.lower, self.lower, lower)
        upper = xp.where(upper >= self.upper, self.upper, upper)
        lower, upper, peak = (xp.where(is_empty, 0, place) for place in (lower, upper, peak))
        return Window(lower, upper, peak, is_cut_short & ~is_empty)

    def _find_window(self) -> tuple[Array, Array, Array, Array]:
        xp = array_module(self.tilt)
        far = by_precision(self.scale, 1e40, 1e12)
        if isinstance(self.tilt, RuleTilt):
            return self._search_window(self.tilt.bends(), far)
        zones = self.tilt.zones()
        target = zones.target + self.slope / self.scale
        curvature = zones.curvature + self.curvature / self.scale**2
        left, right = (xp.clip(xp.clip(edge, -far, far), self.lower, self.upper) for edge in zones[:2])

        # The envelope is concave, so its mode is in the last zone that rises at its start.
        vertices = xp.clip(xp.where(target == 0, 0, target / curvature), left, right)
        mode = xp.where(vertices > left, vertices, left[0]).max(0)
        peak, depth = (mode, self.depth) if self.is_log_concave else self._probe(mode, left[0], right[-1])

        # From the point of each zone nearest the mode, solve a quadratic for the remaining fall.
        nearest = xp.clip(mode, left, right)
        remaining = depth + self._quadratic_change(mode, nearest) + self.tilt.envelope_change(mode, nearest)
        steepness = abs(target - curvature * nearest)
        reach = 2 * remaining / (steepness + xp.sqrt(steepness**2 + 2 * curvature * abs(remaining)))
        lower = xp.where(remaining > 0, xp.maximum(nearest - reach, left), mode).min(0)
        upper = xp.where(remaining > 0, xp.minimum(nearest + reach, right), mode).max(0)
        return lower, upper, peak, (lower <= -far) | (upper >= far)

    def _search_window(self, bends: list[Array], far: float) -> tuple[Array, Array, Array, Array]:
        """For a tilt with no envelope: the span of the high values among probes around each known feature."""
        xp = array_module(self.tilt)
        offsets = xp.asarray(np.sinh(np.linspace(-12, 12, 25)), self.scale.dtype)[:, None]
        # A normal piece and a normal likelihood would peak at this share of the way to the bend.
        share = self.scale**2 / (self.scale**2 + self.curvature)
        probes = xp.concatenate(
            [offsets * self.scale, *(offsets + bend for bend in bends), xp.stack(bends) * share]
        )
        inset = 1e-3 * xp.minimum(xp.minimum(self.scale, 1), self.upper - self.lower)
        probes = xp.clip(probes, self.lower + inset, self.upper - inset)
        heights = self.prior.log_shape(probes / self.scale) + self.tilt.envelope(probes)
        heights = xp.where(xp.isnan(heights), -np.inf, heights)
        peak = xp.take_along_axis(probes, heights.argmax(0)[None], 0)[0]
        # A far point counts for its share of the variance.
        leverage = 3 * xp.log1p(abs(probes - peak) / xp.minimum(self.scale, 1))
        matters = heights + leverage >= heights.max(0) - self.depth
        first, last = xp.where(matters, probes, far).min(0), xp.where(matters, probes, -far).max(0)
        lower = xp.maximum(xp.where(probes < first, probes, -far).max(0), self.lower)
        upper = xp.minimum(xp.where(probes > last, probes, far).min(0), self.upper)
        is_zero = heights.max(0) == -np.inf
        lower, upper = xp.where(is_zero, peak, lower), xp.where(is_zero, peak, upper)
        return lower, upper, peak, (lower <= -far) | (upper >= far)

    def _probe(self, mode: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """A high point of the integrand, and how far the tilt must fall for the prior not to matter.

        The prior can lift the integrand by no more than its own highest value, which a few probes find.
        """
        xp = array_module(mode)
        steps = [0.0] if self.prior.smoothness == "analytic" else np.sinh(np.linspace(-12, 12, 49))
        probes = xp.asarray(steps, mode.dtype).reshape(-1, *[1] * mode.ndim) * self.scale
        # Probes stay off the ends, where a density may vanish or blow up.
        inset = 1e-3 * xp.minimum(xp.minimum(self.scale, 1), upper - lower)
        probes = xp.clip(xp.concatenate([mode[None], probes + inset]), lower + inset, upper - inset)
        of_prior = xp.nan_to_num(self.prior.log_shape(probes / self.scale), nan=-np.inf, neginf=-np.inf)
        heights = of_prior + self.tilt.envelope_change(mode, probes)
        peak = xp.take_along_axis(probes, heights.argmax(0)[None], 0)[0]
        # The probes may miss the prior's top, so the window allows it a thousand times (e⁷) as much.
        return peak, self.depth + 7 + of_prior.max(0) - heights.max(0)

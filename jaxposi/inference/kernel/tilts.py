"""Tilts: functions of t = β / se that a prior gets multiplied by, such as a likelihood.

Those of interval rules are log-concave, and come with a piecewise quadratic envelope of their
logarithm. The function is the envelope times a slowly varying factor, so the envelope tells in closed
form where a product with it has its mass. Those of other rules are known only by their values.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxposi.model.rules import Rule
from jaxposi.numerics import normal
from jaxposi.numerics.precision import Array, array_module
from jaxposi.numerics.pytree import Pytree, static
from jaxposi.numerics.quadrature import width_near_pole

# The nearest zeros of Φ are at 1.92 ± 2.82 i. Panels treat them as a pole this far above the bound.
_BOUND_POLE = 2.3


def pole_between(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The zeros of the chance of two tails, as `centre ± i height`. The height is a lower bound.

    Far apart, the tails cancel at `height = π / gap`. The other term stops that at 1.57 for no gap,
    short of the zeros of Φ itself.
    """
    gap = upper - lower
    return (lower + upper) / 2, math.pi / (gap + 3.6 / (gap + 1.8))


class Zones(NamedTuple):
    """Along a leading axis, the intervals on which an envelope has slope `target - curvature * t`."""

    left: Array
    right: Array
    target: Array
    curvature: Array


def _zones(edges: list[Array], targets: list[Array], curved: list[Array]) -> Zones:
    xp = array_module(edges)
    far = xp.full_like(edges[0], normal.far_away(edges[0]))
    curvature = xp.stack([xp.broadcast_to(flag, far.shape) for flag in curved]).astype(far.dtype)
    return Zones(xp.stack([-far, *edges]), xp.stack([*edges, far]), xp.stack(targets), curvature)


def _width_among_bounds(t: Array, lower: Array, upper: Array, curved_within: Array, bell: Array) -> Array:
    """The widest panel from t, for an envelope that turns from a bell to a line at each bound."""
    xp = array_module(t)
    within = (t >= lower) & (t < upper)
    to_bell = xp.where(t < lower, lower - t, xp.where(within, upper - t, np.inf))
    graded = xp.minimum(width_near_pole(t, lower, _BOUND_POLE), width_near_pole(t, upper, _BOUND_POLE))
    return xp.where(within == curved_within, bell, xp.minimum(graded, to_bell + bell))


class Likelihood(NamedTuple):
    """`exp(-(z - t)² / 2) / P(t)`, where P is the probability of the region that z fell in."""

    z: Array
    lower: Array
    upper: Array
    inside: Array

    def shifted(self, by: Array) -> "Likelihood":
        return Likelihood(self.z - by, self.lower - by, self.upper - by, self.inside)

    def _nearest(self, t: Array) -> Array:
        return normal.nearest_in_region(t, self.lower, self.upper, self.inside)

    def envelope(self, t: Array) -> Array:
        nearest = self._nearest(t)
        return (nearest - self.z) * ((nearest - t) + (self.z - t)) / 2

    def envelope_change(self, origin: Array, t: Array) -> Array:
        """`envelope(t) - envelope(origin)`, with no large terms to cancel."""
        start, nearest = self._nearest(origin), self._nearest(t)
        return (nearest - start) * ((nearest - origin) + (start - origin)) / 2 - (nearest - self.z) * (
            t - origin
        )

    def factor(self, t: Array) -> Array:
        return 1 / normal.region_factor(t, self.lower, self.upper, self.inside)

    def zones(self) -> Zones:
        xp = array_module(self.z)
        z, lower, upper, inside = self
        curved = [~inside, inside, inside, ~inside]
        targets = [
            xp.where(flag, z, z - bound)
            for flag, bound in zip(curved, [lower, lower, upper, upper], strict=True)
        ]
        return _zones([lower, (lower + upper) / 2, upper], targets, curved)

    def nearest_pole(self) -> tuple[Array, Array]:
        xp = array_module(self.z)
        centre, height = pole_between(self.lower, self.upper)
        return centre, xp.where(self.inside, np.inf, height)

    def widest(self, t: Array, bell: Array) -> Array:
        xp = array_module(t)
        between = width_near_pole(t, *self.nearest_pole())
        return xp.minimum(between, _width_among_bounds(t, self.lower, self.upper, self.inside, bell))


class Unadjusted(NamedTuple):
    """`exp(-(z - t)² / 2)`: the likelihood of the random kind."""

    z: Array

    def shifted(self, by: Array) -> "Unadjusted":
        return Unadjusted(self.z - by)

    def envelope(self, t: Array) -> Array:
        return -((t - self.z) ** 2) / 2

    def envelope_change(self, origin: Array, t: Array) -> Array:
        return (t - origin) * ((self.z - t) + (self.z - origin)) / 2

    def factor(self, t: Array) -> Array:
        return array_module(t).ones_like(t)

    def zones(self) -> Zones:
        return _zones([self.z], [self.z, self.z], [True, True])

    def nearest_pole(self) -> tuple[Array, Array]:
        return self.z, array_module(self.z).full_like(self.z, np.inf)

    def widest(self, t: Array, bell: Array) -> Array:
        return bell


class Acceptance(NamedTuple):
    """`Pr(lower ≤ z ≤ upper | t)`."""

    lower: Array
    upper: Array

    def shifted(self, by: Array) -> "Acceptance":
        return Acceptance(self.lower - by, self.upper - by)

    def _miss(self, t: Array) -> Array:
        return normal.nearest_in_region(t, self.lower, self.upper, True) - t

    def envelope(self, t: Array) -> Array:
        return -(self._miss(t) ** 2) / 2

    def envelope_change(self, origin: Array, t: Array) -> Array:
        start, miss = self._miss(origin), self._miss(t)
        return (start - miss) * (start + miss) / 2

    def factor(self, t: Array) -> Array:
        return normal.region_factor(t, self.lower, self.upper, True)

    def zones(self) -> Zones:
        return _zones([self.lower, self.upper], [self.lower, 0 * self.lower, self.upper], [True, False, True])

    def nearest_pole(self) -> tuple[Array, Array]:
        return self.lower, array_module(self.lower).full_like(self.lower, np.inf)

    def widest(self, t: Array, bell: Array) -> Array:
        return _width_among_bounds(t, self.lower, self.upper, False, 0.8 * bell)


class RuleTilt(Pytree):
    """One of a rule's own functions, at `origin + t`.

    Attributes:
        method: `"log_weight"`, `"log_probability"`, `"log_complement"` or `"log_likelihood"`. Only the
            last needs `z` and `selected`.
    """

    rule: Rule
    origin: Array
    method: str = static()
    z: Array = None
    selected: Array = None

    def shifted(self, by: Array) -> "RuleTilt":
        return self._replace(origin=self.origin + by)

    def envelope(self, t: Array) -> Array:
        if self.z is None:
            return getattr(self.rule, self.method)(self.origin + t)
        return self.rule.log_likelihood(self.z, self.origin + t, self.selected)

    def envelope_change(self, origin: Array, t: Array) -> Array:
        return self.envelope(t) - self.envelope(origin)

    def factor(self, t: Array) -> Array:
        return array_module(t).ones_like(t)

    def bends(self) -> list[Array]:
        """The places near which the tilt may change on the scale of one standard error."""
        xp = array_module(self.origin)
        places = self.rule.bends() + ([] if self.z is None else [self.z])
        return [xp.where(xp.isfinite(place), place, 0) - self.origin for place in places]

    def widest(self, t: Array, bell: Array) -> Array:
        xp = array_module(t)
        widths = [width_near_pole(t, bend, _BOUND_POLE) for bend in self.bends()]
        # A panel ends on each bend, where the weight may jump.
        widths += [xp.where(bend > t + 1e-6 * (1 + abs(t)), bend - t, np.inf) for bend in self.bends()]
        return functools.reduce(xp.minimum, widths)


Tilt = Likelihood | Unadjusted | Acceptance | RuleTilt

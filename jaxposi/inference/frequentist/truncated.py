"""Estimates and intervals for the mean of one truncated normal observation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxposi.numerics.normal import far_away, region_factor
from jaxposi.numerics.precision import Array
from jaxposi.numerics.roots import find_root

_NOTHING = -1e30


def _with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))


def _log_mass(shift: Array, start: Array, stop: Array) -> Array:
    """`log ∫ exp(shift × t - t² / 2) dt` over an interval, up to a constant."""
    is_empty = stop <= start
    start, stop = jnp.where(is_empty, 0, start), jnp.where(is_empty, 1, stop)
    nearest = jnp.where(shift <= start, start, jnp.where(shift >= stop, stop, shift))
    log_mass = jnp.log(region_factor(shift, start, stop, True)) + nearest * (shift - nearest / 2)
    return jnp.where(is_empty, _NOTHING, log_mass)


class Truncation(NamedTuple):
    """The set `[-gap, top] ∪ (-∞, ray]` that an observation at 0 was known to fall in.

    Measuring from the observation keeps float32 exact when the mean lies thousands of standard
    errors away. Each method returns the mean's shift from the observation.
    """

    gap: Array
    top: Array
    ray: Array

    def _log_masses(self, shift: Array, *cuts: Array) -> list[Array]:
        """The log mass of the set between successive cuts. The ray counts as below them all."""
        cuts = tuple(jnp.clip(cut, -self.gap, self.top) for cut in cuts)
        starts, stops = [-far_away(shift), -self.gap, *cuts], [self.ray, *cuts, self.top]
        # One stacked call compiles several times faster than a call for each piece.
        ends = (jnp.stack(jnp.broadcast_arrays(shift, *side)[1:]) for side in (starts, stops))
        on_ray, first, *rest = _log_mass(shift, *ends)
        return [jnp.logaddexp(on_ray, first), *rest]

    def _pull(self, strength: Array) -> Array:
        """About how far a nearby bound drags a root down: like `1 / gap`, until the ray takes over."""
        return jnp.minimum(strength * jnp.exp(-self.gap) / (self.gap + 1e-20), -self.ray / 2)

    def mle(self) -> Array:
        """Where the truncated mean equals the observation."""
        log_total = _with_slope(lambda shift: self._log_masses(shift)[0])
        mean = _with_slope(lambda shift: log_total(shift)[1])
        pull = self._pull(1.0)
        return find_root(mean, -pull, 1 + pull / 4)

    def equal_tailed(self, alpha: Array) -> Array:
        """Both ends, stacked: where the observation is the upper, and the lower, `alpha / 2` point."""
        log_odds = jnp.stack([-jnp.log(2 / alpha - 1), jnp.log(2 / alpha - 1)])

        def excess(shift: Array) -> Array:
            below, above = self._log_masses(shift, 0.0)
            return above - below - log_odds

        pull = self._pull(jnp.log1p(jnp.exp(-log_odds)))
        return find_root(_with_slope(excess), 0.55 * log_odds - pull, 1 + pull / 4)

    def shortest(self, alpha: Array) -> Array:
        """Both ends, stacked: the hull of the means whose highest-density region holds the observation."""
        # While the region reaches the ray its tails are equal. After that the accepted means may
        # have a hole, so the search for the first of them starts past the ray.
        equal_lower = self.equal_tailed(alpha)[0]
        reaches_ray = 2 * equal_lower <= self.ray
        side = jnp.stack([jnp.where(reaches_ray, 1, -1).astype(alpha.dtype), jnp.ones_like(alpha)])

        def excess(distance: Array) -> Array:
            shift = side * distance
            below, held, above = self._log_masses(shift, jnp.minimum(2 * shift, 0), jnp.maximum(2 * shift, 0))
            return jnp.logaddexp(0, held - jnp.logaddexp(below, above)) + jnp.log(alpha)

        limit = jnp.stack([jnp.where(reaches_ray, jnp.inf, -self.ray / 2), jnp.full_like(alpha, jnp.inf)])
        start = jnp.minimum(
            jnp.stack([jnp.where(reaches_ray, 2, jnp.abs(equal_lower) + 0.1), jnp.full_like(alpha, 2)]),
            0.9 * limit,
        )
        below, above = find_root(_with_slope(excess), start, 1 + start / 4, 0.0, limit)
        return jnp.stack([jnp.where(reaches_ray, equal_lower, -below), above])

"""Estimates and intervals for the mean of one truncated normal observation."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxposi.numerics.normal import LOG_SQRT_2PI, far_away, region_factor
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.roots import find_root, with_slope

_LOG_ZERO = -1e30


def _log_short_mass(shift: Array, middle: Array, half: Array) -> Array:
    """`_log_mass` from the integrand's Taylor series about the middle: Σ Heₙ halfⁿ / (n + 1)! for even n."""
    a, h = ((shift - middle) * half) ** 2, half**2
    sixth = a * (a * (a - 15 * h) + 45 * h**2) - 15 * h**3
    series = (a - h) / 6 + (a * (a - 6 * h) + 3 * h**2) / 120 + sixth / 5040
    return jnp.log(2 * half * (1 + series)) - LOG_SQRT_2PI + middle * (shift - middle / 2)


def _log_mass(shift: Array, start: Array, stop: Array) -> Array:
    """`log ∫ exp(shift × t - t² / 2) dt / √(2π)` over an interval."""
    is_empty = stop <= start
    start, stop = jnp.where(is_empty, 0, start), jnp.where(is_empty, 1, stop)
    nearest = jnp.where(shift <= start, start, jnp.where(shift >= stop, stop, shift))
    log_mass = jnp.log(region_factor(shift, start, stop, True)) + nearest * (shift - nearest / 2)
    # A short interval's two tails cancel, just where the roots are most sensitive to its mass.
    middle, half = (start + stop) / 2, (stop - start) / 2
    is_short = half * (jnp.abs(shift - middle) + 1) < by_precision(half, 0.03, 0.3)
    log_mass = jnp.where(is_short, _log_short_mass(shift, middle, half), log_mass)
    return jnp.where(is_empty, _LOG_ZERO, log_mass)


class Truncation(NamedTuple):
    """The set `[-gap, top] ∪ (-∞, tail_end]` that an observation at 0 was known to fall in.

    Measuring from the observation keeps float32 exact when the mean lies thousands of standard
    errors away. Each method returns the mean's shift from the observation.
    """

    gap: Array
    top: Array
    tail_end: Array

    def _log_masses(self, shift: Array, *cuts: Array) -> list[Array]:
        """The log mass of the set between successive cuts. The lower tail counts as below them all."""
        cuts = tuple(jnp.clip(cut, -self.gap, self.top) for cut in cuts)
        starts, stops = [-far_away(shift), -self.gap, *cuts], [self.tail_end, *cuts, self.top]
        # One stacked call compiles several times faster than a call for each piece.
        ends = (jnp.stack(jnp.broadcast_arrays(shift, *side)[1:]) for side in (starts, stops))
        in_tail, first, *rest = _log_mass(shift, *ends)
        return [jnp.logaddexp(in_tail, first), *rest]

    def _bound_effect(self, strength: Array) -> Array:
        """About how far the bound lowers a root: `1 / gap`, but at most halfway to the lower tail."""
        return jnp.minimum(strength * jnp.exp(-self.gap) / (self.gap + 1e-20), -self.tail_end / 2)

    def mle(self) -> Array:
        """Where the truncated mean equals the observation."""
        log_total = with_slope(lambda shift: self._log_masses(shift)[0])
        mean = with_slope(lambda shift: log_total(shift)[1])
        effect = self._bound_effect(1.0)
        return find_root(mean, -effect, 1 + effect / 4)

    def _at_odds(self, log_odds: Array) -> Array:
        """Where a draw has these log odds of exceeding the observation."""

        def excess(shift: Array) -> Array:
            below, above = self._log_masses(shift, 0.0)
            return above - below - log_odds

        effect = self._bound_effect(jnp.log1p(jnp.exp(-log_odds)))
        return find_root(with_slope(excess), 0.55 * log_odds - effect, 1 + effect / 4)

    def equal_tailed(self, alpha: Array) -> Array:
        """Both ends, stacked: where the observation is the upper, and the lower, `alpha / 2` point."""
        log_odds = jnp.log(2 / alpha - 1)
        return self._at_odds(jnp.stack([-log_odds, log_odds]))

    def shortest(self, alpha: Array) -> Array:
        """Both ends, stacked: the hull of the means whose highest-density region holds the observation."""
        # While the region reaches the lower tail, the interval's end is the equal-tailed one. Beyond
        # that the accepted means may have a hole, so the search is confined to where it does not reach.
        equal_lower = self._at_odds(-jnp.log(2 / alpha - 1))
        reaches_tail = 2 * equal_lower <= self.tail_end
        side = jnp.stack([jnp.where(reaches_tail, 1, -1).astype(alpha.dtype), jnp.ones_like(alpha)])

        def excess(distance: Array) -> Array:
            shift = side * distance
            below, held, above = self._log_masses(shift, jnp.minimum(2 * shift, 0), jnp.maximum(2 * shift, 0))
            return jnp.logaddexp(0, held - jnp.logaddexp(below, above)) + jnp.log(alpha)

        limit = jnp.stack(
            [jnp.where(reaches_tail, jnp.inf, -self.tail_end / 2), jnp.full_like(alpha, jnp.inf)]
        )
        start = jnp.minimum(
            jnp.stack([jnp.where(reaches_tail, 2, jnp.abs(equal_lower) + 0.1), jnp.full_like(alpha, 2)]),
            0.9 * limit,
        )
        below, above = find_root(with_slope(excess), start, 1 + start / 4, 0.0, limit)
        return jnp.stack([jnp.where(reaches_tail, equal_lower, -below), above])

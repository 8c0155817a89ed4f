"""The modified Pratt interval of Weinstein, Fithian and Benjamini (2013), for `|z| ≥ threshold`.

For a mean θ > 0 the acceptance region is 1.2 times as long as the shortest, and lies as far to the
right as its level allows. Regions are measured with the unselected gap closed up, so that a
*position* s stands for `z = s + threshold × sign(s)`.
"""

import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.normal import log_region, log_tail
from jaxposi.numerics.precision import Array
from jaxposi.numerics.roots import find_root, with_slope
from jaxposi.numerics.tail_quantile import tail_quantile

_INFLATION = 1.2
_PEAK_HALVINGS = 18


def _shortest_region(mean: Array, threshold: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Its start and length, and `log P(mean)`. It is `mean ± radius`, less the gap."""
    log_far, log_near, log_short = log_tail(jnp.stack([threshold + mean, threshold - mean, mean - threshold]))
    log_selected = jnp.logaddexp(log_far, log_near)
    far_share = jnp.exp(log_far - log_selected)
    # The region's left end lies beyond the gap, within it, or short of it.
    log_tail_mass = log_selected + jnp.log(jnp.maximum(alpha / 2, alpha - far_share))
    clear_of_gap = jnp.log1p(-(1 - alpha) * jnp.exp(log_selected)) - jnp.log(2.0)
    radius = tail_quantile(jnp.where(log_short <= clear_of_gap, clear_of_gap, log_tail_mass))
    left = mean - radius
    start = left - jnp.clip(left, -threshold, threshold)
    return start, mean + radius - threshold - start, log_selected


def _margin(mean: Array, position: Array, is_end: Array, threshold: Array, alpha: Array) -> Array:
    """Positive when the acceptance region's start (or end) lies to the right of `position`."""
    earliest, shortest, log_selected = _shortest_region(mean, threshold, alpha)
    length = _INFLATION * shortest
    start = jnp.maximum(position - jnp.where(is_end, length, 0), earliest)
    past_gap = log_region(mean - threshold, jnp.zeros_like(start), jnp.where(start > 0, start, 1), True)
    tails = log_tail(jnp.stack([mean + threshold - jnp.minimum(start, 0), start + length + threshold - mean]))
    missed = jnp.logaddexp(jnp.logaddexp(*tails), jnp.where(start > 0, past_gap, -1e30))
    return jnp.log(alpha) + log_selected - missed


def _first_peak(position: Array, threshold: Array, alpha: Array) -> Array:
    """As the mean grows, the region's end advances, may retreat once, and advances again.

    It turns back while the shortest region still reaches across the gap.
    """

    def halve(step: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        _, slope = with_slope(lambda mean: _margin(mean, position, True, threshold, alpha))(middle)
        rising = (slope > 0) & (_shortest_region(middle, threshold, alpha)[0] < 0)
        return jnp.where(rising, middle, bracket[0]), jnp.where(rising, bracket[1], middle)

    reach = jnp.log(2 / alpha) / jnp.maximum(2 * threshold, 1)
    return lax.fori_loop(0, _PEAK_HALVINGS, halve, (jnp.zeros_like(reach), reach))[0]


def pratt_interval(size: Array, threshold: Array, alpha: Array) -> tuple[Array, Array]:
    """The convex hull of the means that accept `z = size`, for `size ≥ threshold`."""
    position = size - threshold
    zero, no, yes = jnp.zeros_like(size), jnp.zeros(size.shape, bool), jnp.ones(size.shape, bool)
    peak = _first_peak(*lax.stop_gradient((position, threshold, alpha)))
    mirrored, at_zero, at_peak = _margin(
        jnp.stack([zero, zero, peak]),
        jnp.stack([-position, position, position]),
        jnp.stack([no, yes, yes]),
        threshold,
        alpha,
    )
    # A negative mean accepts z when its mirror image accepts -z.
    is_negative, is_positive = mirrored < 0, at_zero < 0
    before_peak = is_positive & (at_peak >= 0)
    positions = jnp.stack([jnp.where(is_negative, -position, position), position])
    is_end = jnp.stack([is_positive, no])
    floor = jnp.stack([jnp.where(is_positive & ~before_peak, peak, 0), zero])
    ceiling = jnp.stack([jnp.where(before_peak, peak, jnp.inf), zero + jnp.inf])
    guess = jnp.where(before_peak, peak / 2, jnp.where(is_negative, peak, jnp.maximum(size - 2, 2 * peak)))
    margin = with_slope(lambda mean: _margin(mean, positions, is_end, threshold, alpha))
    lower, upper = find_root(margin, jnp.stack([guess, size + 1]), jnp.ones_like(floor), floor, ceiling)
    return jnp.where(is_negative, -lower, jnp.where(is_positive, lower, 0)), upper

"""A smooth approximation to the selection probability, by expectation propagation.

Each condition is replaced by a Gaussian factor, its *site*, chosen to have the same effect on the
mean and variance. The approximation stays accurate when the mean is far outside the event, which is
where a vague prior takes it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.inference.regression.mcmc.constraints import Constraints
from jaxposi.numerics.normal import LOG_SQRT_2PI, log_region, scaled_tail
from jaxposi.numerics.precision import Array

UNBOUNDED = 1e40  # a finite stand-in for an infinite bound
# Sweeps go on until none moves a mean by this many standard deviations. The error is of second order.
_TOLERANCE, _MOST_SWEEPS = 0.4, 100
# Full updates can go round in a cycle, so later ones are damped.
_FULL_SWEEPS, _DAMPED_RATE = 4, 0.6
_MOST_PRECISION = 1e8
# A free sign's gain in log probability counts in full up to about this much, and at this rate beyond.
_TRUSTED_GAIN, _EXCESS_GAIN_RATE = 1.2, 0.15


class Gaussian(NamedTuple):
    """A normal law times the sites `exp(shift × u - precision × u² / 2)`, and that product's mass."""

    mean: Array
    covariance: Array
    shift: Array
    precision: Array
    log_mass: Array


def log_site_mass(mean: Array, variance: Array, shift: Array, precision: Array) -> Array:
    """The log expectation of a site under N(mean, variance)."""
    determinant = 1 + precision * variance
    return ((2 * mean + shift * variance) * shift - precision * mean**2) / (2 * determinant) - jnp.log(
        determinant
    ) / 2


def cavity(mean: Array, variance: Array, shift: Array, precision: Array) -> tuple[Array, Array]:
    """The cavity distribution's mean and variance: those left once a site is divided out."""
    shrinkage = jnp.maximum(1 - precision * variance, 1e-12)
    return (mean - shift * variance) / shrinkage, variance / shrinkage


def _truncated_moments(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Of a standard normal on an interval. They only shape the sites, so a few digits are enough."""
    is_left = lower + upper < 0
    near, far = jnp.where(is_left, -upper, lower), jnp.where(is_left, -lower, upper)
    start = jnp.maximum(near, 0)
    at_near, at_far = (jnp.exp((start - end) * (start + end) / 2) for end in (near, far))
    beyond_near = at_near * scaled_tail(jnp.abs(near))
    mass = jnp.where(near > 0, beyond_near, 1 - beyond_near) - at_far * scaled_tail(far)
    scale = jnp.exp(-LOG_SQRT_2PI) / mass
    mean = (at_near - at_far) * scale
    variance = 1 + (near * at_near - far * at_far) * scale - mean**2
    # Far out that difference cancels, and the law is all but exponential.
    variance = jnp.where(near > 300, 1 / (start**2 + 12 / (far - near) ** 2), variance)
    return jnp.where(is_left, -mean, mean), jnp.clip(variance, 1 / _MOST_PRECISION, 1)


class _Update(NamedTuple):
    """A change to one site, and its rank-one effect along that statistic's `row` of the covariance."""

    row: Array
    mean_step: Array
    covariance_step: Array
    shift: Array
    precision: Array
    log_mass: Array
    squared_change: Array  # of the mean, in standard deviations


def _refit(
    q: Gaussian, j: Array, lower: Array, upper: Array, directions: Array | None, rate: Array
) -> _Update:
    """Match the moments of site j's cavity, truncated to its bounds. A `rate` below 1 damps the step."""

    def along(values: Array) -> Array:
        return values[j] if directions is None else jnp.sum(values * directions[j], -1)

    row, at = along(q.covariance), along(q.mean)
    variance = along(row)
    centre, cavity_variance = cavity(at, variance, q.shift[j], q.precision[j])
    spread = jnp.sqrt(cavity_variance)
    offset, ratio = _truncated_moments((lower[j] - centre) / spread, (upper[j] - centre) / spread)
    change, tilted_precision = centre + spread * offset - at, rate / (cavity_variance * ratio)
    new_variance = 1 / ((1 - rate) / variance + tilted_precision)
    new_mean = at + change * tilted_precision * new_variance
    site = new_mean / new_variance - at / variance, 1 / new_variance - 1 / variance
    mean_step, covariance_step = (new_mean - at) / variance, (variance - new_variance) / variance**2
    return _Update(
        row, mean_step, covariance_step, *site, log_site_mass(at, variance, *site), change**2 / variance
    )


def _apply(q: Gaussian, j: Array, update: _Update) -> Gaussian:
    return Gaussian(
        q.mean + update.mean_step * update.row,
        q.covariance - (update.covariance_step * update.row)[:, None] * update.row,
        jnp.asarray(q.shift).at[j].add(update.shift),
        jnp.asarray(q.precision).at[j].add(update.precision),
        q.log_mass + update.log_mass,
    )


def fit_sites(mean: Array, event: Constraints, lower: Array, upper: Array) -> Gaussian:
    """The Gaussian approximation to the statistics' law within these bounds."""
    size, directions = len(lower), event.directions()
    none, zero = jnp.zeros_like(lower), jnp.zeros((), mean.dtype)

    # Each update is applied one step after it is computed. XLA can then change the covariance in place,
    # where reading and writing it in one step would copy it.
    def step(j: Array, state: Any) -> Any:
        q, update, change, count = state
        q, rate = _apply(q, (j - 1) % size, update), jnp.where(count < _FULL_SWEEPS, 1, _DAMPED_RATE)
        return (
            q,
            _refit(q, j, lower, upper, directions, rate),
            jnp.maximum(change, update.squared_change),
            count,
        )

    def sweep(state: Any) -> Any:
        q, update, _, count = state
        q, update, change, _ = lax.fori_loop(
            0, size, step, (q, update._replace(squared_change=zero), zero, count)
        )
        return q, update, jnp.maximum(change, update.squared_change), count + 1

    # Far outside the event, stopping early can understate the probability without limit.
    def is_unsettled(state: Any) -> Array:
        return (state[3] < 2) | (state[2] > _TOLERANCE**2) & (state[3] < _MOST_SWEEPS)

    start = Gaussian(mean, event.correlation, none, none, zero), _Update(0 * mean, *[zero] * 6), zero, 0
    q, update, *_ = lax.while_loop(is_unsettled, sweep, start)
    return _apply(q, size - 1, update)


def one_sided(event: Constraints, is_above: Array) -> tuple[Array, Array]:
    """The box in which each selected statistic keeps to the side given."""
    lower = jnp.where(event.inside, event.lower, jnp.where(is_above, event.upper, -UNBOUNDED))
    return lower, jnp.where(event.inside, event.upper, jnp.where(is_above, UNBOUNDED, event.lower))


def observed_side(event: Constraints) -> Array:
    """Whether each selected statistic was seen above its bounds."""
    return jnp.abs(event.upper) <= jnp.abs(event.lower)


def likely_boxes(event: Constraints, mean: Array) -> list[tuple[Array, Array]]:
    """The sign patterns that the approximation starts from."""
    favoured = [] if event.sign_change is None else [mean > event.sign_change]
    return [one_sided(event, side) for side in (observed_side(event), *favoured)]


def fit_boxes(event: Constraints, mean: Array, sigma: Array, boxes: list[tuple[Array, Array]]) -> Gaussian:
    """The sites for each box, along a leading axis."""
    lower, upper = (jnp.stack(bounds) / sigma for bounds in zip(*boxes, strict=True))
    return jax.vmap(fit_sites, (None, None, 0, 0))(mean / sigma, event, lower, upper)


def _marginals(q: Gaussian, event: Constraints) -> tuple[Array, Array]:
    """The means and variances of whatever the sites act on."""
    if (directions := event.directions()) is None:
        return q.mean, jnp.diagonal(q.covariance, 0, 1, 2)
    return q.mean @ directions.T, jnp.sum(directions @ q.covariance * directions, axis=2)


def _rough_log_tail(x: Array) -> Array:
    """About `log Pr(Z ≥ x)`, by a bound on Mills' ratio that is exact at 0 and within 6% elsewhere."""
    distance = jnp.abs(x)
    log_small = -(x**2) / 2 - jnp.log((distance + jnp.sqrt(x**2 + 8 / jnp.pi)) / 2) - LOG_SQRT_2PI
    return jnp.where(x > 0, log_small, jnp.log1p(-jnp.exp(log_small)))


def _gain(centre: Array, spread: Array, near: Array, far: Array) -> Array:
    """How much the log probability rises if a statistic may also lie beyond `far`, and not only `near`."""
    side = jnp.sign(near - far) / spread
    gain = jax.nn.softplus(_rough_log_tail((centre - far) * side) - _rough_log_tail((near - centre) * side))
    # The other sites were not fitted to that sign, and can overstate its gain without limit. Too low
    # a probability only wastes draws, where too high a one would hide part of the posterior.
    return _EXCESS_GAIN_RATE * gain + (1 - _EXCESS_GAIN_RATE) * _TRUSTED_GAIN * jnp.tanh(gain / _TRUSTED_GAIN)


def log_probability_at(
    q: Gaussian, event: Constraints, boxes: list[tuple[Array, Array]], mean: Array, sigma: Array
) -> tuple[Array, Array, Array]:
    """The approximation from the likeliest box, and its slopes in the mean and in log σ.

    The approximation is stationary in the fitted sites, so its slopes treat them as constants.
    """
    at, own = _marginals(q, event)
    centre, variance = cavity(at, own, q.shift, q.precision)
    spread = jnp.sqrt(variance)
    lower, upper = (jnp.stack(ends) / sigma for ends in zip(*boxes, strict=True))
    terms = log_region(centre / spread, lower / spread, upper / spread, jnp.ones_like(event.inside))
    terms -= log_site_mass(centre, variance, q.shift, q.precision)
    gradient = q.shift - q.precision * at
    if (directions := event.directions()) is not None:
        gradient = gradient @ directions
    # The slope in log σ is the excess of the squared standardised distance from the mean.
    sigma_slope = jnp.sum(gradient * (q.mean - mean / sigma), axis=1) - jnp.sum(q.precision * own, axis=1)
    if directions is None:
        is_above, is_free = upper > -lower, event.has_free_sign()
        near, far = (
            jnp.where(is_above, *ends) / sigma
            for ends in ((event.upper, event.lower), (event.lower, event.upper))
        )
        gain, slope = jax.jvp(lambda x: _gain(x, spread, near, far), (centre,), (variance / own,))
        slope = jnp.where(is_free, slope, 0)
        terms += jnp.where(is_free, gain, 0)
        gradient += slope - q.precision * jnp.sum(q.covariance * slope[:, None], axis=2)
    totals = q.log_mass + terms.sum(1)
    best = jnp.argmax(totals)
    return totals[best], gradient[best] / sigma, sigma_slope[best]


@jax.jit
def approximate_log_probability(event: Constraints, mean: Array, sigma: Array) -> tuple[Array, Array, Array]:
    """About `log Pr(event)`, for statistics with this mean, and its slopes in the mean and in log σ."""
    boxes = likely_boxes(event, mean)
    return log_probability_at(fit_boxes(event, mean, sigma, boxes), event, boxes, mean, sigma)

"""A smooth approximation to the selection probability, by expectation propagation.

Each condition is replaced by a Gaussian factor, its *site*, chosen to have the same effect on the
mean and variance. The approximation stays accurate when the mean is far outside the event, which is
where a vague prior takes it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.inference.regression.constraints import Constraints
from jaxposi.numerics.normal import LOG_SQRT_2PI, log_region, scaled_tail
from jaxposi.numerics.precision import Array

UNBOUNDED = 1e40
_SWEEPS = 3
_STIFFEST = 1e8


class Gaussian(NamedTuple):
    """A normal law times the sites `exp(pull × u - stiffness × u² / 2)`, and that product's mass."""

    mean: Array
    covariance: Array
    pull: Array
    stiffness: Array
    log_mass: Array


def log_site_mass(mean: Array, variance: Array, pull: Array, stiffness: Array) -> Array:
    """The log expectation of a site under N(mean, variance)."""
    growth = 1 + stiffness * variance
    return ((2 * mean + pull * variance) * pull - stiffness * mean**2) / (2 * growth) - jnp.log(growth) / 2


def without_site(mean: Array, variance: Array, pull: Array, stiffness: Array) -> tuple[Array, Array]:
    """The mean and variance once a site is divided out."""
    shrinkage = jnp.maximum(1 - stiffness * variance, 1e-12)
    return (mean - pull * variance) / shrinkage, variance / shrinkage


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
    return jnp.where(is_left, -mean, mean), jnp.clip(variance, 1 / _STIFFEST, 1)


def fit_sites(mean: Array, correlation: Array, lower: Array, upper: Array) -> Gaussian:
    """The Gaussian that stands in for N(mean, correlation) on a box."""

    def update(step: Array, q: Gaussian) -> Gaussian:
        j = step % len(mean)
        row, at, variance = q.covariance[j], q.mean[j], q.covariance[j, j]
        centre, free_variance = without_site(at, variance, q.pull[j], q.stiffness[j])
        spread = jnp.sqrt(free_variance)
        shift, ratio = _truncated_moments((lower[j] - centre) / spread, (upper[j] - centre) / spread)
        new_mean, new_variance = centre + spread * shift, free_variance * ratio
        pull, stiffness = new_mean / new_variance - at / variance, 1 / new_variance - 1 / variance
        mass = log_site_mass(at, variance, pull, stiffness)
        # Without the barrier XLA repeats the moments inside each of the updates below.
        move, squeeze, pull, stiffness, mass, row = lax.optimization_barrier(
            ((new_mean - at) / variance, (variance - new_variance) / variance**2, pull, stiffness, mass, row)
        )
        return Gaussian(
            q.mean + move * row,
            q.covariance - jnp.outer(squeeze * row, row),
            q.pull.at[j].add(pull),
            q.stiffness.at[j].add(stiffness),
            q.log_mass + mass,
        )

    none = jnp.zeros_like(mean)
    return lax.fori_loop(0, _SWEEPS * len(mean), update, Gaussian(mean, correlation, none, none, none[0]))


def one_sided(event: Constraints, is_above: Array) -> tuple[Array, Array]:
    """The box in which each selected statistic keeps to the side given."""
    lower = jnp.where(event.inside, event.lower, jnp.where(is_above, event.upper, -UNBOUNDED))
    return lower, jnp.where(event.inside, event.upper, jnp.where(is_above, UNBOUNDED, event.lower))


def observed_side(event: Constraints) -> Array:
    return jnp.abs(event.upper) <= jnp.abs(event.lower)


def log_probability_at(q: Gaussian, event: Constraints, move: Array, sigma: Array) -> Array:
    """The approximation from sites fitted to the observed signs.

    Each statistic in turn gets its true condition back, which counts its other sign too. Fitted
    sites are stationary, so a small `move` of the mean or change of σ need only shift the bounds.
    """
    centre, variance = without_site(q.mean, jnp.diag(q.covariance), q.pull, q.stiffness)
    spread = jnp.sqrt(variance)
    lower, upper = (((bound - move) / sigma) / spread for bound in (event.lower, event.upper))
    own = log_region(centre / spread, lower, upper, event.inside)
    return q.log_mass + jnp.sum(own - log_site_mass(centre, variance, q.pull, q.stiffness))


@jax.jit
def approximate_log_probability(event: Constraints, mean: Array, sigma: Array) -> Array:
    """About `log Pr(event)`, for statistics with this mean. It has first derivatives."""
    fixed_mean, fixed_sigma = lax.stop_gradient((mean, sigma))
    lower, upper = one_sided(event, observed_side(event))
    q = fit_sites(fixed_mean / fixed_sigma, event.correlation, lower / fixed_sigma, upper / fixed_sigma)
    return log_probability_at(q, event, mean - fixed_mean * sigma / fixed_sigma, sigma)

"""An unbiased estimate of the selection probability, by a guided GHK simulator.

GHK draws the statistics one at a time, each truncated to its own condition. Plain GHK is blind to
the conditions still to come, and fails when the mean is far outside the event. Here the sites of
expectation propagation stand in for them.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.inference.regression import propagation
from jaxposi.inference.regression.constraints import Constraints
from jaxposi.numerics.normal import log_region, log_tail
from jaxposi.numerics.precision import Array
from jaxposi.numerics.tail_quantile import tail_quantile

PATHS_PER_GUIDE = 16


def _truncated_draw(uniform: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """A standard normal within an interval, or outside it."""
    is_left = lower + upper < 0
    near, far = jnp.where(is_left, -upper, lower), jnp.where(is_left, -lower, upper)
    log_near, log_far = log_tail(jnp.stack([jnp.where(inside, near, -near), far]))
    odds = jnp.exp(log_far - log_near)
    share = uniform * (1 + odds)
    takes_far = share > 1
    outside = jnp.where(takes_far, share - 1, share)
    draw = tail_quantile(log_near + jnp.log(jnp.where(inside, odds + uniform * (1 - odds), outside)))
    return jnp.where(is_left == (inside | takes_far), -draw, draw)


def _guides(event: Constraints, free_signs: bool) -> tuple[Array, Array]:
    """The boxes to fit sites to: the observed signs and, if signs are free, their mirror and neither."""
    side = propagation.observed_side(event)
    boxes = [propagation.one_sided(event, side)]
    if free_signs:
        free = (
            jnp.where(event.inside, event.lower, -propagation.UNBOUNDED),
            jnp.where(event.inside, event.upper, propagation.UNBOUNDED),
        )
        boxes += [propagation.one_sided(event, ~side), free]
    lower, upper = zip(*boxes, strict=True)
    return jnp.stack(lower), jnp.stack(upper)


def _log_path_weights(key: Array, q: propagation.Gaussian, event: Constraints, sigma: Array) -> Array:
    """Paths drawn under each guide, weighted as draws from the mixture of all guides.

    Every path may take either sign, so together they cover all sign patterns.
    """
    guides, size = q.mean.shape
    paths = guides * PATHS_PER_GUIDE
    is_own = jnp.arange(guides)[:, None] == jnp.arange(paths) // PATHS_PER_GUIDE
    factor = jnp.linalg.cholesky(q.covariance)
    uniforms = jax.random.uniform(key, (size, paths), minval=1e-16)

    def draw(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        means, log_weights = state
        mean, own = means[:, j], factor[:, j, j, None]
        site = q.pull[:, j, None], q.stiffness[:, j, None]
        centre, variance = propagation.without_site(mean, own**2, *site)
        spread = jnp.sqrt(variance)
        lower, upper = ((bound[j] / sigma - centre) / spread for bound in (event.lower, event.upper))
        log_weights += log_region(jnp.zeros_like(lower), lower, upper, event.inside[j])
        log_weights -= propagation.log_site_mass(centre, variance, *site)
        lower, upper, centre, spread = (
            jnp.where(is_own, x, 0).sum(0) for x in (lower, upper, centre, spread)
        )
        value = centre + spread * _truncated_draw(uniforms[j], lower, upper, event.inside[j])
        innovation = lax.optimization_barrier((value - mean) / own)
        return means + factor[:, :, j, None] * innovation[:, None], log_weights

    means = jnp.broadcast_to(q.mean[:, :, None], (guides, size, paths))
    _, log_weights = lax.fori_loop(
        0, size, draw, (means, jnp.broadcast_to(q.log_mass[:, None], (guides, paths)))
    )
    return (jnp.log(guides) - jax.nn.logsumexp(-log_weights, axis=0)).reshape(guides, -1)


@functools.partial(jax.jit, static_argnames="free_signs")
def simulate_ratio(
    key: Array, event: Constraints, means: Array, sigmas: Array, free_signs: bool
) -> tuple[Array, Array]:
    """For each mean, an estimate of `Pr(event)` over its approximation, and the estimate's variance."""
    lower, upper = _guides(event, free_signs)

    def simulate(key: Array, mean: Array, sigma: Array) -> tuple[Array, Array]:
        fit = jax.vmap(propagation.fit_sites, (None, None, 0, 0))
        q = fit(mean / sigma, event.correlation, lower / sigma, upper / sigma)
        approximation = propagation.log_probability_at(
            jax.tree.map(lambda leaf: leaf[0], q), event, 0.0, sigma
        )
        ratios = jnp.exp(jnp.minimum(_log_path_weights(key, q, event, sigma) - approximation, 300))
        return ratios.mean(), ratios.var(1, ddof=1).mean() / ratios.size

    return jax.vmap(simulate)(jax.random.split(key, len(means)), means, sigmas)

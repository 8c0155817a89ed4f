"""An unbiased estimate of the selection probability, by a guided GHK simulator.

GHK draws the statistics one at a time, each truncated to its own condition. Plain GHK is blind to
the conditions still to come, and fails when the mean is far outside the event. Here the sites of
expectation propagation stand in for them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.inference.regression import propagation
from jaxposi.inference.regression.constraints import Constraints
from jaxposi.numerics.normal import log_region, log_tail
from jaxposi.numerics.precision import Array
from jaxposi.numerics.tail_quantile import tail_quantile

PATHS_PER_GUIDE = 12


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


class _Guides(NamedTuple):
    """Ways to draw paths, along a leading axis: the sites that look ahead, and the sets to keep to."""

    sites: propagation.Gaussian
    lower: Array
    upper: Array
    inside: Array


def _guides(event: Constraints, mean: Array, sigma: Array, free_signs: bool) -> _Guides:
    """A guide that keeps to each likely box, and with free signs three more.

    One keeps to the mirror of the observed signs. Two may take any signs, and so cover every pattern:
    one looks ahead to the observed signs, and one to the unselected columns alone.
    """
    boxes = propagation.likely_boxes(event, mean)
    unsigned = []
    if free_signs:
        boxes.append(propagation.one_sided(event, ~propagation.observed_side(event)))
        reach = jnp.where(event.inside, 0, propagation.UNBOUNDED)
        unsigned = [(event.lower - reach, event.upper + reach)]
    sites = propagation.fit_boxes(event, mean, sigma, boxes + unsigned)
    sets = [(*box, jnp.ones_like(event.inside)) for box in boxes]
    if free_signs:
        sites = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf[:1]]), sites)
        sets += [(event.lower, event.upper, event.inside)] * 2
    lower, upper, inside = map(jnp.stack, zip(*sets, strict=True))
    return _Guides(sites, lower / sigma, upper / sigma, inside)


def _log_path_weights(key: Array, guides: _Guides) -> Array:
    """Paths drawn under each guide, weighted as draws from the mixture of all guides."""
    q = guides.sites
    count, size = q.mean.shape
    paths = count * PATHS_PER_GUIDE
    is_own = jnp.arange(count)[:, None] == jnp.arange(paths) // PATHS_PER_GUIDE
    factor = jnp.linalg.cholesky(q.covariance)
    uniforms = jax.random.uniform(key, (size, paths), minval=1e-16)

    def draw(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        innovations, log_weights = state
        mean = q.mean[:, j, None] + jnp.einsum("gk,gkp->gp", factor[:, j], innovations)
        own, site = factor[:, j, j, None], (q.pull[:, j, None], q.stiffness[:, j, None])
        first, last, inside = (field[:, j, None] for field in guides[1:])
        centre, variance = propagation.without_site(mean, own**2, *site)
        spread = jnp.sqrt(variance)
        lower, upper = (first - centre) / spread, (last - centre) / spread
        log_weights += log_region(jnp.zeros_like(lower), lower, upper, inside)
        log_weights -= propagation.log_site_mass(centre, variance, *site)
        lower, upper, centre, spread, within = (
            jnp.where(is_own, x, 0).sum(0) for x in (lower, upper, centre, spread, inside)
        )
        value = centre + spread * _truncated_draw(uniforms[j], lower, upper, within > 0)
        # A guide that could not have drawn this path has no share in it.
        strays = inside & ~is_own & ((value < first) | (value > last))
        return innovations.at[:, j].set((value - mean) / own), jnp.where(strays, jnp.inf, log_weights)

    start = jnp.zeros((count, size, paths)), jnp.broadcast_to(q.log_mass[:, None], (count, paths))
    _, log_weights = lax.fori_loop(0, size, draw, start)
    return (jnp.log(count) - jax.nn.logsumexp(-log_weights, axis=0)).reshape(count, -1)


@functools.partial(jax.jit, static_argnames="free_signs")
def simulate_ratio(
    key: Array, event: Constraints, means: Array, sigmas: Array, free_signs: bool
) -> tuple[Array, Array]:
    """For each mean, an estimate of `Pr(event)` over its approximation, and the estimate's variance."""

    def simulate(key: Array, mean: Array, sigma: Array) -> tuple[Array, Array]:
        guides, boxes = _guides(event, mean, sigma, free_signs), propagation.likely_boxes(event, mean)
        likely = jax.tree.map(lambda leaf: leaf[: len(boxes)], guides.sites)
        approximation = propagation.log_probability_at(likely, event, boxes, sigma)
        ratios = jnp.exp(jnp.minimum(_log_path_weights(key, guides) - approximation, 300))
        return ratios.mean(), ratios.var(1, ddof=1).mean() / ratios.size

    return jax.vmap(simulate)(jax.random.split(key, len(means)), means, sigmas)

"""An unbiased estimate of the selection probability, by the Geweke-Hajivassiliou-Keane (GHK) simulator.

GHK draws the statistics one at a time, each truncated to its own condition. Plain GHK ignores the
conditions still to come, and fails when the mean is far outside the event. Here the sites of
expectation propagation approximate them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.regression.mcmc import expectation_propagation as ep
from jaxposi.inference.regression.mcmc.compilation import quick_jit
from jaxposi.inference.regression.mcmc.constraints import Constraints, Faces
from jaxposi.numerics.normal import log_region
from jaxposi.numerics.precision import Array
from jaxposi.numerics.tail_quantile import truncated_quantile

# For each proposal. The error grows with the number of statistics, and so do the paths, within this range.
_FEWEST_PATHS, _MOST_PATHS = 8, 24


class _Proposals(NamedTuple):
    """Ways to draw paths, along a leading axis: the sites that look ahead, and the sets to keep to."""

    sites: ep.Gaussian
    lower: Array
    upper: Array
    inside: Array


def _proposals(event: Constraints, mean: Array, sigma: Array, free_signs: bool) -> _Proposals:
    """A proposal that keeps to each likely box, and with free signs three more.

    One keeps to the mirror of the observed signs. Two may take any signs, and so cover every pattern:
    one looks ahead to the observed signs, and one to the unselected columns alone.
    """
    boxes = ep.likely_boxes(event, mean)
    unsigned = []
    if free_signs:
        boxes.append(ep.one_sided(event, ~ep.observed_side(event)))
        reach = jnp.where(event.inside, 0, ep.UNBOUNDED)
        unsigned = [(event.lower - reach, event.upper + reach)]
    sites = ep.fit_boxes(event, mean, sigma, boxes + unsigned)
    sets: list[tuple[Array, ...]] = [(*box, jnp.ones_like(event.inside)) for box in boxes]
    if free_signs:
        sites = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf[:1]]), sites)
        sets += [(event.lower, event.upper, event.inside)] * 2
    lower, upper, inside = map(jnp.stack, zip(*sets, strict=True))
    return _Proposals(sites, lower / sigma, upper / sigma, inside)


def _log_path_weights(uniforms: Array, proposals: _Proposals) -> Array:
    """Paths drawn under each proposal, weighted as draws from the mixture of all proposals."""
    q = proposals.sites
    count, size = q.mean.shape
    paths = uniforms.shape[1]
    is_own = jnp.arange(count)[:, None] == jnp.arange(paths) // (paths // count)
    factor = jnp.linalg.cholesky(q.covariance)

    def draw(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        innovations, log_weights = state
        mean = q.mean[:, j, None] + jnp.einsum("gk,gkp->gp", factor[:, j], innovations)
        own, site = factor[:, j, j, None], (q.shift[:, j, None], q.precision[:, j, None])
        first, last, inside = (field[:, j, None] for field in proposals[1:])
        centre, variance = ep.cavity(mean, own**2, *site)
        spread = jnp.sqrt(variance)
        lower, upper = (first - centre) / spread, (last - centre) / spread
        log_weights += log_region(jnp.zeros_like(lower), lower, upper, inside)
        log_weights -= ep.log_site_mass(centre, variance, *site)
        lower, upper, centre, spread, within = (
            jnp.where(is_own, x, 0).sum(0) for x in (lower, upper, centre, spread, inside)
        )
        value = centre + spread * truncated_quantile(uniforms[j], 1 - uniforms[j], lower, upper, within > 0)
        # A proposal that could not have drawn this path has no share in it.
        is_impossible = inside & ~is_own & ((value < first) | (value > last))
        return jnp.asarray(innovations).at[:, j].set((value - mean) / own), jnp.where(
            is_impossible, jnp.inf, log_weights
        )

    start = jnp.zeros((count, size, paths)), jnp.broadcast_to(q.log_mass[:, None], (count, paths))
    _, log_weights = lax.fori_loop(0, size, draw, start)
    return (jnp.log(count) - jax.nn.logsumexp(-log_weights, axis=0)).reshape(count, -1)


def _log_cone_weights(uniforms: Array, q: ep.Gaussian, faces: Faces, sigma: Array) -> Array:
    """The same for a cone, where each statistic must satisfy a group of faces, given those before it."""
    factor = jnp.linalg.cholesky(q.covariance)
    shifts, precisions = (
        jnp.zeros_like(faces.lower).at[faces.with_sites].set(x) for x in (q.shift, q.precision)
    )

    def draw(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        innovations, values, log_weights = state
        mean, own = q.mean[j] + factor[j] @ innovations, factor[j, j]
        slope, rest = faces.directions[j, :, j, None], faces.directions[j] @ values
        shift, precision = shifts[j, :, None], precisions[j, :, None]
        site = jnp.sum((shift - precision * rest) * slope, 0), jnp.sum(precision * slope**2)
        centre, variance = ep.cavity(mean, own**2, *site)
        spread, ends = jnp.sqrt(variance), (faces.lower[j, :, None] / sigma - rest) / slope
        lower = (jnp.where(slope > 0, ends, -ep.UNBOUNDED).max(0) - centre) / spread
        upper = (jnp.where(slope < 0, ends, ep.UNBOUNDED).min(0) - centre) / spread
        # Where the faces leave no interval the path has no weight, and goes on only to stay finite.
        log_weights = jnp.where(lower < upper, log_weights, -jnp.inf)
        upper, inside = jnp.where(lower < upper, upper, lower + 1), jnp.ones_like(lower, bool)
        log_weights += log_region(jnp.zeros_like(lower), lower, upper, inside)
        log_weights -= ep.log_site_mass(centre, variance, *site)
        log_weights -= jnp.sum((shift - precision * rest / 2) * rest, 0)
        value = centre + spread * truncated_quantile(uniforms[j], 1 - uniforms[j], lower, upper, inside)
        return (
            jnp.asarray(innovations).at[j].set((value - mean) / own),
            jnp.asarray(values).at[j].set(value),
            log_weights,
        )

    start = jnp.zeros_like(uniforms), jnp.zeros_like(uniforms), jnp.full(uniforms.shape[1], q.log_mass)
    return lax.fori_loop(0, len(uniforms), draw, start)[2][None]


@functools.partial(quick_jit, static_argnames="free_signs")
def _simulate(uniforms: Array, event: Constraints, means: Array, sigmas: Array, free_signs: bool) -> Array:
    def simulate(uniforms: Array, mean: Array, sigma: Array) -> Array:
        proposals, boxes = _proposals(event, mean, sigma, free_signs), ep.likely_boxes(event, mean)
        likely = jax.tree.map(lambda leaf: leaf[: len(boxes)], proposals.sites)
        if event.faces is None:
            log_weights = _log_path_weights(uniforms, proposals)
        else:
            log_weights = _log_cone_weights(
                uniforms, jax.tree.map(lambda leaf: leaf[0], likely), event.faces, sigma
            )
        return log_weights - ep.log_probability_at(likely, event, boxes, mean, sigma)[0]

    return jax.vmap(simulate)(uniforms, means, sigmas)


def simulate_ratio(
    rng: np.random.Generator, event: Constraints, means: np.ndarray, sigmas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each mean, an estimate of `Pr(event)` over its approximation, and the estimate's variance."""
    free_signs = bool(event.has_free_sign().any())
    proposals = 1 + (event.sign_change is not None) + 3 * free_signs
    paths = min(max(means.shape[1] + 2, _FEWEST_PATHS), _MOST_PATHS) * (
        proposals if event.faces is None else 4
    )
    uniforms = rng.uniform(1e-16, 1, (*means.shape, paths))
    ratios = np.exp(np.minimum(np.asarray(_simulate(uniforms, event, means, sigmas, free_signs)), 300))
    return ratios.mean((1, 2)), ratios.var(2, ddof=1).mean(1) / paths

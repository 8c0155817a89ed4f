"""The Markov moves on the full model's coefficients, their labels, and σ.

They leave invariant the posterior whose selection probability is approximated by expectation
propagation. Jumps and swaps cross between modes; Hamiltonian steps follow the correlations.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxposi.inference.regression.mcmc.constraints import Constraints
from jaxposi.inference.regression.mcmc.expectation_propagation import approximate_log_probability
from jaxposi.inference.regression.mcmc.labelled_prior import LabelledPrior, log_normal
from jaxposi.numerics.precision import Array

_LEAPFROG_STEPS = 6


class Density(NamedTuple):
    """The posterior, for unit columns and a response in units of a first estimate of σ."""

    columns: Array  # (p, rank)
    response: Array
    residual_squares: Array
    rows: Array
    sigma_spread: Array  # roughly the standard deviation of log σ; 0 if σ is known
    prior: LabelledPrior
    prior_units: Array  # (p,): the prior is on β / (prior_units × σ^sigma_power)
    sigma_power: Array
    event: Constraints | None  # None for the random kind
    block: Array  # the coefficients that Hamiltonian steps move
    information: Array  # the likelihood's typical curvature in the block
    relative_information: Array  # (p,): its curvature in each coefficient, over the unadjusted one's
    jump_rates: Array  # (p,): how often each coefficient is among those that jump
    neighbours: Array  # (p, few): each column's most correlated others

    def units(self, log_sigma: Array) -> Array:
        return self.prior_units * jnp.exp(self.sigma_power * log_sigma)

    def statistic_means(self, beta: Array) -> Array:
        return 0.0 if self.event is None else self.event.loadings @ beta - self.event.observed

    def log_selection(self, means: Array, sigma: Array) -> tuple[Array, Array, Array]:
        """The value, and its slopes in the means and in log σ."""
        if self.event is None:
            return 0.0, 0.0, 0.0
        return approximate_log_probability(self.event, means, sigma)

    def log_unadjusted(self, beta: Array, label: Array, log_sigma: Array) -> Array:
        squares = self.residual_squares + jnp.sum((self.response - beta @ self.columns) ** 2)
        log_likelihood = -self.rows * log_sigma - squares * jnp.exp(-2 * log_sigma) / 2
        return log_likelihood + self.prior.log_density(beta, label, self.units(log_sigma)).sum()


class State(NamedTuple):
    beta: Array
    label: Array
    log_sigma: Array
    # The log selection probability, and its slope in the statistics' means, once they are known.
    log_selection: Array
    slope: Array


class RandomNumbers(NamedTuple):
    """One iteration's random numbers. They come from the host, since JAX's generators are slow to compile."""

    swap_uniforms: Array  # (3, swaps)
    updated: Array | None  # the coefficients that jump, in order, unless all do
    jump_uniforms: Array  # (3, jumps)
    jump_normals: Array
    momentum: Array
    step_uniforms: Array  # (2,)


def draw_random_numbers(
    rng: np.random.Generator, leading: tuple[int, ...], density: Density
) -> RandomNumbers:
    # Under the fixed kind each proposal costs a selection probability. A flat prior has no labels to
    # jump between, and needs only a few jumps, for its tails.
    size, is_flat = (
        len(density.columns),
        density.prior.exact is not None and not density.prior.exact.is_proper,
    )
    swaps = 1 + min((size + 2) // 4, 8 if density.event is None else 1)
    jumps, updated = size, None
    if density.event is not None:
        jumps = min(size, 2 + size // (6 if is_flat else 2))
        updated = np.argsort(rng.exponential(size=(*leading, size)) / density.jump_rates)[..., :jumps]
    return RandomNumbers(
        rng.random((*leading, 3, swaps)),
        updated,
        rng.random((*leading, 3, jumps)),
        rng.standard_normal((*leading, jumps)),
        rng.standard_normal((*leading, len(density.block) + 1)),
        rng.random((*leading, 2)),
    )


def _select(accepted: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, old)


def jump_each(random: RandomNumbers, state: State, density: Density) -> State:
    """Propose coefficients and their labels afresh, from the prior times a Gaussian likelihood.

    For the random kind and a normal mixture this is an exact Gibbs sweep.
    """
    prior, sigma, size = density.prior, jnp.exp(state.log_sigma), len(state.beta)
    label_uniform, width_uniform, accept = random.jump_uniforms
    updated = slice(None) if random.updated is None else random.updated
    # Selection flattens the likelihood by an amount that varies over the posterior, so the proposal's
    # variance is drawn from three: the unadjusted one, the typical one, and four times that.
    relative_information = density.relative_information[updated]
    variances = sigma**2 * jnp.where(
        width_uniform < 0.6, 1.0, jnp.where(width_uniform < 0.85, 1, 4) / relative_information
    )
    if density.event is None:
        variances, loadings = jnp.full_like(variances, sigma**2), jnp.zeros(size)
    else:
        loadings = jnp.transpose(density.event.loadings)

    def jump(current: Any, inputs: Any) -> Any:
        residual, means, log_selection, slope = current
        beta, label, column, loading, unit, variance, label_uniform, accept, normal = inputs
        score = column @ residual
        centre = beta + score - sigma**2 * jnp.sum(slope * loading)
        evidence = prior.log_evidence(centre, variance, unit)
        new_label = jnp.sum(jnp.cumsum(jax.nn.softmax(evidence))[:-1] < label_uniform)
        new = prior.conditional_draw(new_label, centre, variance, unit, normal)
        change = new - beta
        new_means = means + change * loading
        new_selection, new_slope, _ = density.log_selection(new_means, sigma)
        log_ratio = prior.log_excess(new / unit, new_label) - prior.log_excess(beta / unit, label)
        if density.event is not None:
            back = beta + score - sigma**2 * jnp.sum(new_slope * loading)
            log_ratio += change * (score - change / 2) / sigma**2 - new_selection + log_selection
            log_ratio += log_normal(beta, back, variance) - jax.nn.logsumexp(
                prior.log_evidence(back, variance, unit)
            )
            log_ratio -= log_normal(new, centre, variance) - jax.nn.logsumexp(evidence)
        moved = (residual - change * column, new_means, new_selection, new_slope)
        return _select(jnp.log(accept) < log_ratio, (moved, (new, new_label)), (current, (beta, label)))

    means = density.statistic_means(state.beta)
    start = (density.response - state.beta @ density.columns, means, state.log_selection, state.slope)
    inputs = (state.beta, state.label, density.columns, loadings, density.units(state.log_sigma))
    inputs = jax.tree.map(lambda x: x[updated], inputs)
    (_, _, log_selection, slope), (beta, label) = lax.scan(
        jump, start, (*inputs, variances, label_uniform, accept, random.jump_normals)
    )
    beta, label = (
        jnp.asarray(state.beta).at[updated].set(beta),
        jnp.asarray(state.label).at[updated].set(label),
    )
    return State(beta, label, state.log_sigma, log_selection, slope)


def swap_neighbours(random: RandomNumbers, state: State, density: Density) -> State:
    """Propose that correlated columns exchange coefficients, when either could explain the data.

    The first proposal changes nothing and is always taken. It brings the selection terms up to date.
    """
    size, choices = density.neighbours.shape
    first, second, accept = random.swap_uniforms
    first = jnp.int32(first * size)
    second = density.neighbours[first, jnp.int32(second * choices)].at[0].set(first[0])

    def swap(current: Any, inputs: Any) -> Any:
        state, log_density = current
        j, k, log_accept = inputs
        pair = jnp.stack([j, k])
        sign = jnp.where(density.columns[j] @ density.columns[k] < 0, -1, 1)
        label = state.label.at[pair].set(state.label[pair[::-1]])
        exchanged = state.beta.at[pair].set(sign * state.beta[pair[::-1]])
        beta = density.prior.place(exchanged, label, density.units(state.log_sigma))
        selection = density.log_selection(density.statistic_means(beta), jnp.exp(state.log_sigma))[:2]
        new_density = density.log_unadjusted(beta, label, state.log_sigma) - selection[0]
        swapped = State(beta, label, state.log_sigma, *selection), new_density
        return _select(log_accept < new_density - log_density, swapped, current), None

    return lax.scan(swap, (state, -jnp.inf), (first, second, jnp.log(accept)))[0][0]


def hamiltonian_step(
    random: RandomNumbers, state: State, density: Density, step_size: Array
) -> tuple[State, Array]:
    """One Hamiltonian trajectory, with the labels held, and its acceptance rate."""
    from blackjax.mcmc.integrators import IntegratorState, velocity_verlet

    scales = (density.prior.scales[state.label] * density.prior_units)[density.block]
    is_free = scales > 0
    curvature = (is_free[:, None] & is_free) * density.information + jnp.diag(
        jnp.where(is_free, scales, 1) ** -2
    )
    whitener = solve_triangular(jnp.linalg.cholesky(curvature), jnp.eye(len(scales)), lower=True)

    def unwhiten(position: Array) -> tuple[Array, Array]:
        log_sigma = state.log_sigma + density.sigma_spread * position[-1]
        beta = jnp.asarray(state.beta).at[density.block].add(position[:-1] @ whitener)
        return density.prior.place(beta, state.label, density.units(log_sigma)), log_sigma

    def log_density(position: Array) -> Array:
        beta, log_sigma = unwhiten(position)
        means = density.statistic_means(beta)
        held_means, held_log_sigma = lax.stop_gradient((means, log_sigma))
        log_selection, slope, sigma_slope = density.log_selection(held_means, jnp.exp(held_log_sigma))
        log_selection += jnp.sum(slope * (means - held_means)) + sigma_slope * (log_sigma - held_log_sigma)
        return density.log_unadjusted(beta, state.label, log_sigma) - log_selection

    def kinetic_energy(momentum: Array) -> Array:
        return momentum @ momentum / 2

    def leapfrog(point: Any, length: Array) -> Any:
        point = velocity_verlet(log_density, kinetic_energy)(point, length)
        return point, kinetic_energy(point.momentum) - point.logdensity

    # A first step of length zero finds the starting gradient, so that the density is compiled once.
    jitter, accept = random.step_uniforms
    lengths = step_size * (0.2 + 0.8 * jitter) * (jnp.arange(_LEAPFROG_STEPS + 1) > 0)
    origin = jnp.zeros_like(random.momentum)
    end, energies = lax.scan(leapfrog, IntegratorState(origin, random.momentum, origin[0], origin), lengths)
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(energies[0] - energies[-1], 0)))
    beta, log_sigma = unwhiten(jnp.where(accept < acceptance, end.position, 0))
    return state._replace(beta=beta, log_sigma=log_sigma), acceptance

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

from jaxposi.inference.regression.constraints import Constraints
from jaxposi.inference.regression.labelled_prior import LabelledPrior, log_normal
from jaxposi.inference.regression.propagation import approximate_log_probability
from jaxposi.numerics.precision import Array

_LEAPFROG_STEPS = 6


class Target(NamedTuple):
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
    information: Array  # the likelihood's typical curvature in those
    flatness: Array  # (p,): its curvature in each coefficient, relative to the unadjusted likelihood's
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


class Noise(NamedTuple):
    """One iteration's random numbers. They come from the host, since JAX's generators are slow to compile."""

    swap_uniforms: Array  # (3, swaps)
    jumpers: Array | None  # the coefficients that jump, in order, unless all do
    jump_uniforms: Array  # (3, jumps)
    jump_normals: Array
    momentum: Array
    step_uniforms: Array  # (2,)


def draw_noise(rng: np.random.Generator, leading: tuple[int, ...], target: Target) -> Noise:
    # Under the fixed kind each proposal costs a selection probability. A flat prior has no labels to
    # jump between, and needs only a few jumps, for its tails.
    size, is_flat = len(target.columns), target.prior.exact is not None and not target.prior.exact.is_proper
    swaps = 1 + min((size + 2) // 4, 8 if target.event is None else 1)
    jumps, jumpers = size, None
    if target.event is not None:
        jumps = min(size, 2 + size // (6 if is_flat else 2))
        jumpers = np.argsort(rng.exponential(size=(*leading, size)) / target.jump_rates)[..., :jumps]
    return Noise(
        rng.random((*leading, 3, swaps)),
        jumpers,
        rng.random((*leading, 3, jumps)),
        rng.standard_normal((*leading, jumps)),
        rng.standard_normal((*leading, len(target.block) + 1)),
        rng.random((*leading, 2)),
    )


def _choose(accepted: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, old)


def jump_each(noise: Noise, state: State, target: Target) -> State:
    """Propose coefficients and their labels afresh, from the prior times a Gaussian likelihood.

    For the random kind and a normal mixture this is an exact Gibbs sweep.
    """
    prior, sigma, size = target.prior, jnp.exp(state.log_sigma), len(state.beta)
    pick, widen, accept = noise.jump_uniforms
    jumpers = slice(None) if noise.jumpers is None else noise.jumpers
    # Selection flattens the likelihood by an amount that varies over the posterior.
    flatness = target.flatness[jumpers]
    variances = sigma**2 * jnp.where(widen < 0.6, 1.0, jnp.where(widen < 0.85, 1, 4) / flatness)
    if target.event is None:
        variances, loadings = jnp.full_like(variances, sigma**2), jnp.zeros(size)
    else:
        loadings = target.event.loadings.T

    def jump(current: Any, inputs: Any) -> Any:
        residual, means, log_selection, slope = current
        beta, label, column, loading, unit, variance, pick, accept, normal = inputs
        score = column @ residual
        centre = beta + score - sigma**2 * jnp.sum(slope * loading)
        evidence = prior.log_evidence(centre, variance, unit)
        new_label = jnp.sum(jnp.cumsum(jax.nn.softmax(evidence))[:-1] < pick)
        new = prior.conditional_draw(new_label, centre, variance, unit, normal)
        change = new - beta
        new_means = means + change * loading
        new_selection, new_slope, _ = target.log_selection(new_means, sigma)
        log_ratio = prior.log_excess(new / unit, new_label) - prior.log_excess(beta / unit, label)
        if target.event is not None:
            back = beta + score - sigma**2 * jnp.sum(new_slope * loading)
            log_ratio += change * (score - change / 2) / sigma**2 - new_selection + log_selection
            log_ratio += log_normal(beta, back, variance) - jax.nn.logsumexp(
                prior.log_evidence(back, variance, unit)
            )
            log_ratio -= log_normal(new, centre, variance) - jax.nn.logsumexp(evidence)
        moved = (residual - change * column, new_means, new_selection, new_slope)
        return _choose(jnp.log(accept) < log_ratio, (moved, (new, new_label)), (current, (beta, label)))

    means = target.statistic_means(state.beta)
    start = (target.response - state.beta @ target.columns, means, state.log_selection, state.slope)
    inputs = (state.beta, state.label, target.columns, loadings, target.units(state.log_sigma))
    inputs = jax.tree.map(lambda x: x[jumpers], inputs)
    (_, _, log_selection, slope), (beta, label) = lax.scan(
        jump, start, (*inputs, variances, pick, accept, noise.jump_normals)
    )
    beta, label = state.beta.at[jumpers].set(beta), state.label.at[jumpers].set(label)
    return State(beta, label, state.log_sigma, log_selection, slope)


def swap_neighbours(noise: Noise, state: State, target: Target) -> State:
    """Propose that correlated columns exchange coefficients, when either could explain the data.

    The first proposal changes nothing and is always taken. It brings the selection terms up to date.
    """
    size, choices = target.neighbours.shape
    first, second, accept = noise.swap_uniforms
    first = jnp.int32(first * size)
    second = target.neighbours[first, jnp.int32(second * choices)].at[0].set(first[0])

    def swap(current: Any, inputs: Any) -> Any:
        state, log_density = current
        j, k, log_accept = inputs
        pair = jnp.stack([j, k])
        sign = jnp.where(target.columns[j] @ target.columns[k] < 0, -1, 1)
        label = state.label.at[pair].set(state.label[pair[::-1]])
        beta = state.beta.at[pair].set(sign * state.beta[pair[::-1]])
        beta = target.prior.place(beta, label, target.units(state.log_sigma))
        selection = target.log_selection(target.statistic_means(beta), jnp.exp(state.log_sigma))[:2]
        new_density = target.log_unadjusted(beta, label, state.log_sigma) - selection[0]
        swapped = State(beta, label, state.log_sigma, *selection), new_density
        return _choose(log_accept < new_density - log_density, swapped, current), None

    return lax.scan(swap, (state, -jnp.inf), (first, second, jnp.log(accept)))[0][0]


def hamiltonian_step(noise: Noise, state: State, target: Target, step_size: Array) -> tuple[State, Array]:
    """One Hamiltonian trajectory, with the labels held, and its acceptance rate."""
    from blackjax.mcmc.integrators import IntegratorState, velocity_verlet

    scales = (target.prior.scales[state.label] * target.prior_units)[target.block]
    is_free = scales > 0
    curvature = jnp.outer(is_free, is_free) * target.information + jnp.diag(
        jnp.where(is_free, scales, 1) ** -2
    )
    whitener = solve_triangular(jnp.linalg.cholesky(curvature), jnp.eye(len(scales)), lower=True)

    def unwhiten(position: Array) -> tuple[Array, Array]:
        log_sigma = state.log_sigma + target.sigma_spread * position[-1]
        beta = state.beta.at[target.block].add(position[:-1] @ whitener)
        return target.prior.place(beta, state.label, target.units(log_sigma)), log_sigma

    def log_density(position: Array) -> Array:
        beta, log_sigma = unwhiten(position)
        means = target.statistic_means(beta)
        held_means, held_log_sigma = lax.stop_gradient((means, log_sigma))
        log_selection, slope, sigma_slope = target.log_selection(held_means, jnp.exp(held_log_sigma))
        log_selection += jnp.sum(slope * (means - held_means)) + sigma_slope * (log_sigma - held_log_sigma)
        return target.log_unadjusted(beta, state.label, log_sigma) - log_selection

    def kinetic_energy(momentum: Array) -> Array:
        return momentum @ momentum / 2

    def leapfrog(point: Any, length: Array) -> Any:
        point = velocity_verlet(log_density, kinetic_energy)(point, length)
        return point, kinetic_energy(point.momentum) - point.logdensity

    # A first step of length zero finds the starting gradient, so that the density is compiled once.
    jitter, accept = noise.step_uniforms
    lengths = step_size * (0.2 + 0.8 * jitter) * (jnp.arange(_LEAPFROG_STEPS + 1) > 0)
    origin = jnp.zeros_like(noise.momentum)
    end, energies = lax.scan(leapfrog, IntegratorState(origin, noise.momentum, origin[0], origin), lengths)
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(energies[0] - energies[-1], 0)))
    beta, log_sigma = unwhiten(jnp.where(accept < acceptance, end.position, 0))
    return state._replace(beta=beta, log_sigma=log_sigma), acceptance

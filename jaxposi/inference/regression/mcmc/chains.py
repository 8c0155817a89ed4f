"""Setting up the chains, and advancing them a round at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.mcmc import moves
from jaxposi.inference.regression.mcmc.compilation import quick_jit
from jaxposi.inference.regression.mcmc.constraints import Constraints
from jaxposi.inference.regression.mcmc.labelled_prior import host_pieces, with_labels
from jaxposi.inference.regression.mcmc.moves import Density, RandomNumbers, State
from jaxposi.inference.regression.mcmc.sampling import CHAINS, ROUND_LENGTH, Round
from jaxposi.model.column_rules import forward_path
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array

# The learning rate of the step size, in each round of the warm-up.
_WARM_UP_RATES = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05)
_LARGEST_BLOCK, _NEIGHBOURS = 64, 3
_TARGET_ACCEPTANCE, _LONGEST_STEP = 0.75, 0.6


def _neighbours(columns: np.ndarray) -> np.ndarray:
    size = columns.shape[1]
    count = max(min(_NEIGHBOURS, size - 1), 1)
    found = []
    for start in range(0, size, 512):
        closeness = np.abs(columns[:, start : start + 512].T @ columns)
        np.fill_diagonal(closeness[:, start:], -1)
        found.append(np.argpartition(closeness, -count)[:, -count:].copy())
    return np.concatenate(found)


def _strongest(design: Design) -> np.ndarray:
    """The first columns of forward selection, and then those most correlated with y."""
    path = itertools.islice(forward_path(design.columns, design.response), _LARGEST_BLOCK // 2)
    strength = np.abs(design.response @ design.columns)
    strength[[column for column, _ in path]] = np.inf
    return np.argsort(-strength)[:_LARGEST_BLOCK]


def make_density(
    design: Design,
    prior: Prior,
    sigma: float,
    knows_sigma: bool,
    event: Constraints | None = None,
    selected: Array = 0,
) -> Density:
    """`sigma` is the known σ, or else the estimate that the response is measured in."""
    size, on_z = len(design.lengths), prior.units == "z" and prior.is_proper
    block = np.arange(size) if event is not None or size <= _LARGEST_BLOCK else _strongest(design)
    information = (
        design.columns[:, block].T @ design.columns[:, block] if event is None else event.information()
    )
    return Density(
        columns=design.columns.T,
        response=design.response / sigma,
        residual_squares=0.0 if knows_sigma else (design.residual_norm / sigma) ** 2,
        rows=float(design.rows),
        sigma_spread=0.0 if knows_sigma else (2 * design.rows) ** -0.5,
        prior=with_labels(prior),
        prior_units=np.ones(size) if on_z or not prior.is_proper else design.lengths / sigma,
        sigma_power=float(on_z),
        event=event,
        block=block,
        information=information,
        relative_information=np.ones(size) if event is None else np.diag(information),
        # The selected columns are the likeliest to change component.
        jump_rates=1 + 9 * selected,
        neighbours=_neighbours(design.columns),
    )


def _starting_states(rng: np.random.Generator, density: Density, prior: Prior) -> State:
    """Dispersed starts: ridge fits to noisy copies of the response, from loose to tightly shrunk."""
    rank, mixture = len(density.response), density.prior
    squares = np.sum(density.columns**2, axis=0)
    ridge = np.geomspace(1e-4, 1, CHAINS)[:, None] / (1 + np.sum(density.response**2) / rank / 10)
    beta = (density.response + rng.standard_normal((CHAINS, rank))) / (squares + ridge) @ density.columns.T

    pieces = host_pieces(prior)
    label = np.argmax(mixture.scales)
    if mixture.scales[label] == 0:
        beta[:] = mixture.locs[label] * density.prior_units
    else:
        first, last = pieces.lower.min(), pieces.upper.max()
        margin = 0.01 * min(last - first, 1)
        loc, scale = (
            field[np.argmax(pieces.scale)] * density.prior_units for field in (pieces.loc, pieces.scale)
        )
        beta = np.clip(beta, loc + scale * (first + margin), loc + scale * (last - margin))
    log_sigma = 2 * density.sigma_spread * rng.standard_normal(CHAINS)
    slope = np.zeros(CHAINS if density.event is None else beta.shape)
    return State(beta, np.full(beta.shape, label), log_sigma, np.zeros(CHAINS), slope)


@quick_jit
def _run_round(
    random: RandomNumbers, states: State, step_size: Array, learning_rate: Array, density: Density
) -> tuple[State, Array, Array, Array]:
    """Advance all chains. Returns them, the adapted step size, and each iteration's β and log σ."""

    def advance(random: RandomNumbers, state: State, step_size: Array) -> tuple[State, Array]:
        state = moves.jump_each(random, moves.swap_neighbours(random, state, density), density)
        return moves.hamiltonian_step(random, state, density, step_size)

    def iterate(current: tuple[State, Array], random: RandomNumbers) -> tuple[tuple[State, Array], Any]:
        states, acceptance = jax.vmap(advance, (0, 0, None))(random, *current)
        step_size = current[1] * jnp.exp(learning_rate * (acceptance.mean() - _TARGET_ACCEPTANCE))
        return (states, jnp.clip(step_size, 1e-3, _LONGEST_STEP)), (states.beta, states.log_sigma)

    (states, step_size), (betas, log_sigmas) = lax.scan(iterate, (states, step_size), random)
    return states, step_size, betas, log_sigmas


def chain_rounds(rng: np.random.Generator, density: Density, prior: Prior) -> Iterator[Round]:
    """Rounds of equally weighted draws, after a warm-up that tunes the step size."""
    states, step_size = _starting_states(rng, density, prior), np.float64(0.3)
    on_device, shape = jax.device_put(density), (ROUND_LENGTH, CHAINS)
    for rate in itertools.chain(_WARM_UP_RATES, itertools.repeat(0.0)):
        random = moves.draw_random_numbers(rng, shape, density)
        states, step_size, betas, log_sigmas = jax.device_get(
            _run_round(random, states, step_size, rate, on_device)
        )
        if not rate:
            means, no_prior = betas @ density.columns, np.empty((*shape, 0, 2))
            yield Round(means, np.exp(log_sigmas), np.ones(shape), np.zeros(shape), no_prior)

"""Setting up the chains, and advancing them a round at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.regression import moves
from jaxposi.inference.regression.constraints import Constraints
from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.labelled_prior import with_labels
from jaxposi.inference.regression.moves import State, Target
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array

CHAINS, ROUND_LENGTH = 16, 16
_LARGEST_BLOCK, _NEIGHBOURS = 128, 3
_ACCEPTANCE, _LONGEST_STEP = 0.75, 0.6


def _neighbours(columns: np.ndarray) -> np.ndarray:
    size = columns.shape[1]
    count = max(min(_NEIGHBOURS, size - 1), 1)
    found = []
    for start in range(0, size, 512):
        closeness = np.abs(columns[:, start : start + 512].T @ columns)
        np.fill_diagonal(closeness[:, start:], -1)
        found.append(np.argpartition(closeness, -count)[:, -count:].copy())
    return np.concatenate(found)


def make_target(
    design: Design,
    selected: np.ndarray,
    prior: Prior,
    event: Constraints | None,
    sigma: float,
    is_known: bool,
) -> Target:
    """`sigma` is the known σ, or else the estimate that the response is measured in."""
    size, on_z = len(selected), prior.units == "z" and prior.is_proper
    order = np.lexsort([-np.abs(design.response @ design.columns), ~selected])
    block = np.arange(size) if event is not None else order[:_LARGEST_BLOCK]
    information = (
        design.columns[:, block].T @ design.columns[:, block] if event is None else event.information()
    )
    return Target(
        columns=design.columns.T,
        response=design.response / sigma,
        residual_squares=0.0 if is_known else (design.residual_norm / sigma) ** 2,
        rows=float(design.rows),
        sigma_spread=0.0 if is_known else (2 * design.rows) ** -0.5,
        prior=with_labels(prior),
        prior_units=np.ones(size) if on_z or not prior.is_proper else design.lengths / sigma,
        sigma_power=float(on_z),
        event=event,
        block=block,
        information=information,
        flatness=np.ones(size) if event is None else np.diag(information),
        neighbours=_neighbours(design.columns),
    )


def starting_states(rng: np.random.Generator, target: Target, prior: Prior) -> State:
    """Dispersed starts: ridge fits to noisy copies of the response, from loose to tightly shrunk."""
    rank, mixture = len(target.response), target.prior
    squares = np.sum(target.columns**2, axis=0)
    ridge = np.geomspace(1e-4, 1, CHAINS)[:, None] / (1 + np.sum(target.response**2) / rank / 10)
    beta = (target.response + rng.standard_normal((CHAINS, rank))) / (squares + ridge) @ target.columns.T

    pieces = jax.tree.map(np.asarray, prior.pieces(jnp.zeros(())))
    label = np.argmax(mixture.scales)
    if mixture.scales[label] == 0:
        beta[:] = mixture.locs[label] * target.prior_units
    else:
        first, last = pieces.lower.min(), pieces.upper.max()
        margin = 0.01 * min(last - first, 1)
        loc, scale = (
            field[np.argmax(pieces.scale)] * target.prior_units for field in (pieces.loc, pieces.scale)
        )
        beta = np.clip(beta, loc + scale * (first + margin), loc + scale * (last - margin))
    log_sigma = 2 * target.sigma_spread * rng.standard_normal(CHAINS)
    slope = np.zeros(CHAINS if target.event is None else beta.shape)
    return State(beta, np.full(beta.shape, label), log_sigma, np.zeros(CHAINS), slope)


@jax.jit
def run_round(
    key: Array, states: State, step_size: Array, learning_rate: Array, target: Target
) -> tuple[State, Array, Array, Array]:
    """Advance all chains. Returns them, the adapted step size, and each iteration's β and σ."""

    def advance(key: Array, state: State, step_size: Array) -> tuple[State, Array]:
        swap_key, jump_key, step_key, glide_key = jax.random.split(key, 4)
        state = moves.jump_each(jump_key, moves.swap_neighbours(swap_key, state, target), target)
        return moves.glide(glide_key, state, target, step_size * jax.random.uniform(step_key, minval=0.2))

    def iterate(current: tuple[State, Array], keys: Array) -> tuple[tuple[State, Array], tuple[Array, Array]]:
        states, acceptance = jax.vmap(advance, (0, 0, None))(keys, *current)
        step_size = current[1] * jnp.exp(learning_rate * (acceptance.mean() - _ACCEPTANCE))
        return (states, jnp.clip(step_size, 1e-3, _LONGEST_STEP)), (states.beta, jnp.exp(states.log_sigma))

    keys = jax.random.split(key, (ROUND_LENGTH, CHAINS))
    (states, step_size), (betas, sigmas) = lax.scan(iterate, (states, step_size), keys)
    return states, step_size, betas, sigmas

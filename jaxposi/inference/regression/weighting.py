"""The fixed kind's draws, weighted from the approximate selection probability to the exact one."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from jaxposi.inference.regression.chains import chain_rounds
from jaxposi.inference.regression.compilation import on_cpu
from jaxposi.inference.regression.constraints import Constraints
from jaxposi.inference.regression.moves import Target
from jaxposi.inference.regression.sampling import Goal, Round, Sample, sample_posterior
from jaxposi.inference.regression.simulator import simulate_ratio
from jaxposi.model.priors import Prior

# The relative error that the simulator aims for, and its most passes.
_SIMULATOR_GOAL, _MOST_PASSES = 0.12, 24
# Below this share of effective draws, the weights show that the approximation misses sign patterns.
_FAIR_EFFICIENCY = 0.3
_FEW_COLUMNS = 6


class _UnevenWeights(Exception):
    pass


def _refuse_uneven(weights: np.ndarray) -> None:
    if weights.mean() ** 2 < _FAIR_EFFICIENCY * np.mean(weights**2):
        raise _UnevenWeights


def _batch_shape(event: Constraints) -> tuple[int, int]:
    size = len(event.observed)
    return 256 if size <= _FEW_COLUMNS else 32, size


def _weigh(rng: np.random.Generator, event: Constraints, means: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Each draw's weight, and the squared relative error of its simulated selection probability."""
    batch, size = _batch_shape(event)
    batches = list(zip(means.reshape(-1, batch, size), sigmas.reshape(-1, batch), strict=True))
    totals = np.zeros((2, sigmas.size))
    for passes in range(1, _MOST_PASSES + 1):
        totals += np.concatenate([simulate_ratio(rng, event, *rows) for rows in batches], axis=1)
        with np.errstate(all="ignore"):
            error = totals[1] / totals[0] ** 2
            # The reciprocal of an unbiased estimate is too large, on average, by its relative variance.
            weights = passes / totals[0] / (1 + error)
            if np.sum(weights * error) <= _SIMULATOR_GOAL**2 * weights.sum():
                break
    return np.stack([weights, error]).reshape(2, *sigmas.shape)


def _weighted_rounds(
    rng: np.random.Generator, target: Target, event: Constraints, prior: Prior, worker: Executor
) -> Iterator[Round]:
    """The chains run in the worker's thread, one round ahead of the simulator."""
    rounds = chain_rounds(rng.spawn(1)[0], target._replace(event=event), prior)
    # With free signs a weight costs as much as a draw, and neighbouring draws are much alike.
    stride = 2 if event.has_free_sign().any() and len(event.observed) > _FEW_COLUMNS else 1

    def advance() -> Round:
        with on_cpu():
            parts = zip(*itertools.islice(rounds, stride), strict=True)
            return Round(*(np.concatenate(part)[::stride] for part in parts))

    coming = worker.submit(advance)
    # This compiles the simulator while the worker compiles the chains.
    simulate_ratio(rng, event, np.zeros(shape := _batch_shape(event)), np.ones(shape[0]))
    to_statistics = np.linalg.solve(target.columns, event.loadings.T)
    while True:
        draws, coming = coming.result(), worker.submit(advance)
        weights, errors = _weigh(rng, event, draws.means @ to_statistics - event.observed, draws.sigmas)
        yield draws._replace(weights=weights, errors=errors)


def sample_fixed(
    rng: np.random.Generator, target: Target, event: Constraints, prior: Prior, goal: Goal
) -> Sample:
    """Starts again with a finer approximation, which costs twice as much, if the first proves poor."""
    check = _refuse_uneven if event.has_free_sign().any() else None
    with ThreadPoolExecutor(1) as worker:
        try:
            return sample_posterior(_weighted_rounds(rng, target, event, prior, worker), goal, check)
        except _UnevenWeights:
            finer = event._replace(sign_change=(event.lower + event.upper) / 2)
        return sample_posterior(_weighted_rounds(rng, target, finer, prior, worker), goal)

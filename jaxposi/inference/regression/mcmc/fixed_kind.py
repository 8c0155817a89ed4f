"""The fixed kind's draws under a given prior, from `π(β) f(y | β, σ) / Pr(selection | β, σ)`.

The chains follow an approximation to the selection probability. Importance weights, the approximation
over a simulation of the exact probability, then correct each draw.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.mcmc.chains import chain_rounds, make_density
from jaxposi.inference.regression.mcmc.compilation import on_cpu
from jaxposi.inference.regression.mcmc.constraints import Constraints, standardise
from jaxposi.inference.regression.mcmc.ghk import simulate_ratio
from jaxposi.inference.regression.mcmc.moves import Density
from jaxposi.inference.regression.mcmc.sampling import Goal, Round, Sample, sample_posterior
from jaxposi.model.column_rules import ColumnRule
from jaxposi.model.priors import Prior

# The relative error that the simulator aims for, and the most passes that it may take.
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
    rng: np.random.Generator, density: Density, event: Constraints, prior: Prior, worker: Executor
) -> Iterator[Round]:
    """The chains run in the worker's thread, one round ahead of the simulator."""
    rounds = chain_rounds(rng.spawn(1)[0], density._replace(event=event), prior)
    # With free signs a weight costs as much as a draw, and neighbouring draws are much alike.
    stride = 2 if event.has_free_sign().any() and len(event.observed) > _FEW_COLUMNS else 1

    def advance() -> Round:
        with on_cpu():
            parts = zip(*itertools.islice(rounds, stride), strict=True)
            return Round(*(np.concatenate(part)[::stride] for part in parts))

    coming = worker.submit(advance)
    # This compiles the simulator while the worker compiles the chains.
    simulate_ratio(rng, event, np.zeros(shape := _batch_shape(event)), np.ones(shape[0]))
    to_statistics = np.linalg.solve(density.columns, event.loadings.T)
    while True:
        draws, coming = coming.result(), worker.submit(advance)
        weights, errors = _weigh(rng, event, draws.means @ to_statistics - event.observed, draws.sigmas)
        yield draws._replace(weights=weights, errors=errors)


def _check_flat_posterior(design: Design, event: Constraints, sigma_is_known: bool) -> None:
    if event.gaps().min() < 1e-7:
        raise ValueError(
            "a column lies exactly on the edge of selection, where the flat prior has no posterior: "
            "use a proper prior, or a threshold that was not read off these data"
        )
    # For a large σ the likelihood falls like σ^-df, while the range of each statistic's mean grows like
    # σ², or like σ if its sign is free. The variance is finite only if the likelihood falls faster.
    needed = 2 * len(event.observed) - event.has_free_sign().sum() + 5
    if not sigma_is_known and design.residual_df < needed:
        raise ValueError(
            f"a flat prior with unknown sigma needs {needed - design.residual_df} more rows here "
            "for the posterior to have a variance: give sigma or a proper prior, or use kind='random'"
        )


def sample_fixed(
    rng: np.random.Generator,
    design: Design,
    rule: ColumnRule,
    signs: np.ndarray,
    prior: Prior,
    sigma: float,
    knows_sigma: bool,
    goal: Goal,
) -> Sample:
    """Starts again with a finer approximation, which costs twice as much, if the first proves poor."""
    gram = design.columns.T @ design.columns
    scores = design.response @ design.columns
    event = standardise(rule.event(gram, design.lengths, signs), gram, scores, signs != 0, sigma)
    if not prior.is_proper:
        _check_flat_posterior(design, event, knows_sigma)
    density = make_density(design, prior, sigma, knows_sigma, event, signs != 0)
    check = _refuse_uneven if event.has_free_sign().any() else None
    with ThreadPoolExecutor(1) as worker:
        try:
            return sample_posterior(_weighted_rounds(rng, density, event, prior, worker), goal, check)
        except _UnevenWeights:
            finer = event._replace(sign_change=(event.lower + event.upper) / 2)
        return sample_posterior(_weighted_rounds(rng, density, finer, prior, worker), goal)

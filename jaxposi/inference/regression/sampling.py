"""Runs the chains until their diagnostics pass, and weights the draws to the exact posterior."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxposi.inference.regression import chains
from jaxposi.inference.regression.constraints import Constraints
from jaxposi.inference.regression.diagnostics import ConvergenceError, Diagnostics, diagnose
from jaxposi.inference.regression.moves import Target
from jaxposi.inference.regression.simulator import simulate_ratio
from jaxposi.model.priors import Prior

_WARM_UP_RATES = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05)
_ROUND_DRAWS = chains.CHAINS * chains.ROUND_LENGTH
# With 32 half chains, this needs more effective draws than the usual 1.01 does with 8.
MAX_R_HAT = 1.02
_FEWEST_EFFECTIVE_DRAWS = 400
# The simulator's relative error: what it aims for, what it may not exceed, and its most passes.
_SIMULATOR_GOAL, _SIMULATOR_LIMIT, _MOST_PASSES = 0.12, 0.35, 24
# Below this share of effective draws, the weights show that the approximation misses sign patterns.
_FAIR_EFFICIENCY = 0.3


class Sample(NamedTuple):
    targets: np.ndarray  # (draws, selected columns)
    sigmas: np.ndarray
    weights: np.ndarray
    diagnostics: Diagnostics


def _new_key(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def _weigh(rng: np.random.Generator, event: Constraints, betas: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Each draw's weight, and the squared relative error of its simulated selection probability."""
    means, free_signs = betas @ event.loadings.T - event.observed, bool(event.has_free_sign().any())
    size = means.shape[-1]
    batch = 256 if size <= 6 else 32
    batches = list(zip(means.reshape(-1, batch, size), sigmas.reshape(-1, batch), strict=True))
    totals = np.zeros((2, sigmas.size))
    for passes in range(1, _MOST_PASSES + 1):
        results = [simulate_ratio(_new_key(rng), event, *rows, free_signs) for rows in batches]
        totals += np.concatenate([np.asarray(result) for result in results], axis=1)
        with np.errstate(all="ignore"):
            error = totals[1] / totals[0] ** 2
            # The reciprocal of an unbiased estimate is too large, on average, by its relative variance.
            weights = passes / totals[0] / (1 + error)
            if not np.sum(weights * error) > _SIMULATOR_GOAL**2 * weights.sum():
                break
    return np.stack([weights, error]).reshape(2, *sigmas.shape)


def sample_posterior(
    rng: np.random.Generator, target: Target, prior: Prior, projection: np.ndarray, ess: int, max_draws: int
) -> Sample:
    """Draws of `projection @ β` and σ.

    Raises:
        ConvergenceError: If `max_draws` cannot give chains that agree, or the simulator is too noisy.
    """
    states, step_size = chains.starting_states(rng, target, prior), np.float64(0.3)
    placed = jax.device_put(target)
    for rate in _WARM_UP_RATES:
        states, step_size, *_ = jax.device_get(
            chains.run_round(_new_key(rng), states, step_size, rate, placed)
        )

    rounds: list[tuple[np.ndarray, ...]] = []
    most = math.ceil(max_draws / _ROUND_DRAWS)
    wanted = min(max(math.ceil(ess / _ROUND_DRAWS), 4), most)
    while True:
        while len(rounds) < wanted:
            states, _, betas, sigmas = jax.device_get(
                chains.run_round(_new_key(rng), states, step_size, 0.0, placed)
            )
            unweighted = np.ones_like(sigmas), np.zeros_like(sigmas)
            weights, errors = unweighted if target.event is None else _weigh(rng, target.event, betas, sigmas)
            rounds.append((betas @ projection.T, sigmas, weights, errors))
        # A long run is a sign of slow mixing, so its start is given up as further warm-up.
        kept = rounds[max(len(rounds) // 8 - 2, 0) :]
        targets, sigmas, weights, errors = map(np.concatenate, zip(*kept, strict=True))
        if not (np.isfinite(targets).all() and np.isfinite(weights).all() and weights.any()):
            raise ConvergenceError(
                "the posterior could not be evaluated: check that the prior suits the data's scale"
            )
        report = diagnose(targets, weights, float(np.sqrt(np.average(errors, weights=weights))))
        event = target.event
        is_uneven = weights.mean() ** 2 < _FAIR_EFFICIENCY * np.mean(weights**2)
        if is_uneven and event is not None and event.watershed is None and event.has_free_sign().any():
            finer = target._replace(event=event._replace(watershed=(event.lower + event.upper) / 2))
            return sample_posterior(rng, finer, prior, projection, ess, max_draws)
        _check_simulator(report)
        shortfall = max(ess / report.ess.min(), (report.r_hat.max() - 1) / (MAX_R_HAT - 1))
        hopeless = (
            len(rounds) >= most / 4 and len(rounds) * _FEWEST_EFFECTIVE_DRAWS > 4 * most * report.ess.min()
        )
        if shortfall <= 1 or len(rounds) >= most or hopeless:
            break
        wanted = min(math.ceil(len(rounds) * min(1.1 * shortfall, 2)), most)
    _check_chains(report, min(ess, _FEWEST_EFFECTIVE_DRAWS))
    return Sample(
        targets.reshape(-1, len(projection)), sigmas.ravel(), weights.ravel() / weights.sum(), report
    )


def _check_simulator(report: Diagnostics) -> None:
    if report.simulator_error > _SIMULATOR_LIMIT:
        raise ConvergenceError(
            f"the selection probability could be simulated only to within {report.simulator_error:.0%}. "
            "Select fewer columns, drop nearly collinear ones, or use Lasso, whose event is simpler"
        )


def _check_chains(report: Diagnostics, fewest: int) -> None:
    if report.r_hat.max() > MAX_R_HAT or report.ess.min() < fewest:
        raise ConvergenceError(
            f"the chains did not converge in {report.draws:,} draws: R-hat is {report.r_hat.max():.3f} "
            f"(at most {MAX_R_HAT} is needed) and the effective sample size {report.ess.min():.0f} "
            f"(at least {fewest}). "
            "Raise max_draws, drop nearly collinear columns, or use a less extreme prior"
        )

"""Takes rounds of draws from a sampler until their diagnostics pass."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxposi.inference.regression.mcmc.diagnostics import (
    SHORTEST_RUN,
    ConvergenceError,
    Diagnostics,
    chain_diagnostics,
)

CHAINS, ROUND_LENGTH = 16, 16
_ROUND_DRAWS = CHAINS * ROUND_LENGTH
# The usual limit, 1.01, is for 4 chains. With 16 chains this one needs more effective draws.
MAX_R_HAT = 1.02
_FEWEST_EFFECTIVE_DRAWS = 400
_MAX_SIMULATOR_ERROR = 0.35


class Round(NamedTuple):
    """Draws with leading axes (iterations, chains), in units of a first estimate of σ."""

    means: np.ndarray  # Xβ in the design's basis, which determines every submodel's target
    sigmas: np.ndarray
    weights: np.ndarray
    errors: np.ndarray  # the squared relative error of each weight
    priors: np.ndarray  # (..., components, 2): the weights and scales of a learned prior, or empty


class Goal(NamedTuple):
    """When to stop sampling."""

    estimator: np.ndarray  # from the means to the quantities that must converge
    ess: int
    max_draws: int


class Sample(NamedTuple):
    """The draws that were kept, with the chains pooled."""

    targets: np.ndarray  # (draws, selected columns)
    sigmas: np.ndarray
    weights: np.ndarray
    priors: np.ndarray
    diagnostics: Diagnostics


def _with_targets(draws: Round, estimator: np.ndarray) -> Round:
    targets = draws.means @ estimator.T
    # Rounding would smear a point mass at zero.
    targets[np.abs(targets) < 1e-9 * np.linalg.norm(estimator, axis=1)] = 0
    return draws._replace(means=targets)


def sample_posterior(
    source: Iterator[Round], goal: Goal, check_weights: Callable[[np.ndarray], None] | None = None
) -> Sample:
    """Draws of the targets and σ. `check_weights` may raise to end a run early.

    Raises:
        ConvergenceError: If `max_draws` cannot give chains that agree, or the simulator is too noisy.
    """
    rounds: list[Round] = []
    fewest = SHORTEST_RUN // ROUND_LENGTH
    most = max(math.ceil(goal.max_draws / _ROUND_DRAWS), fewest)
    wanted = min(max(math.ceil(goal.ess / _ROUND_DRAWS), fewest), most)
    while True:
        rounds += [
            _with_targets(new, goal.estimator) for new in itertools.islice(source, wanted - len(rounds))
        ]
        # A long run is a sign of slow mixing, so its start is given up as further warm-up.
        kept = rounds[max(len(rounds) // 8 - 2, 0) :]
        targets, sigmas, weights, errors, priors = map(np.concatenate, zip(*kept, strict=True))
        if not (np.isfinite(targets).all() and np.isfinite(weights).all() and weights.any()):
            raise ConvergenceError(
                "the posterior could not be evaluated: check that the prior suits the data's scale. "
                "After a near tie in the selection, the fixed kind needs a proper one"
            )
        if check_weights:
            check_weights(weights)
        diagnostics = chain_diagnostics(targets, weights, float(np.sqrt(np.average(errors, weights=weights))))
        _check_simulator(diagnostics)
        shortfall = max(goal.ess / diagnostics.ess.min(), (diagnostics.r_hat.max() - 1) / (MAX_R_HAT - 1))
        # Give up early if even four times the present efficiency would not be enough.
        is_hopeless = (
            len(rounds) >= most / 4
            and len(rounds) * _FEWEST_EFFECTIVE_DRAWS > 4 * most * diagnostics.ess.min()
        )
        if shortfall <= 1 or len(rounds) >= most or is_hopeless:
            break
        wanted = min(math.ceil(len(rounds) * min(1.1 * shortfall, 2)), most)
    _check_chains(diagnostics, min(goal.ess, _FEWEST_EFFECTIVE_DRAWS))
    weights = weights.ravel() / weights.sum()
    return Sample(targets.reshape(len(weights), -1), sigmas.ravel(), weights, priors, diagnostics)


def _check_simulator(diagnostics: Diagnostics) -> None:
    if diagnostics.simulator_error > _MAX_SIMULATOR_ERROR:
        raise ConvergenceError(
            f"the selection probability could be simulated only to within {diagnostics.simulator_error:.0%}."
            " Select fewer columns, drop nearly collinear ones, or use Lasso, whose event is simpler"
        )


def _check_chains(diagnostics: Diagnostics, fewest: int) -> None:
    if diagnostics.r_hat.max() > MAX_R_HAT or diagnostics.ess.min() < fewest:
        raise ConvergenceError(
            f"the chains did not converge in {diagnostics.draws:,} draws: "
            f"R-hat is {diagnostics.r_hat.max():.3f} (at most {MAX_R_HAT} is needed) "
            f"and the effective sample size {diagnostics.ess.min():.0f} (at least {fewest}). "
            "Raise max_draws, drop nearly collinear columns, or use a less extreme prior"
        )

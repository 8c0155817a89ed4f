"""The weights and the few other numbers under which one account best explains a table."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.accounts import (
    NO_SHIFTS,
    Account,
    Components,
    Densities,
    Shifts,
    densities,
    grid_of_components,
)
from jaxposi.inference.fitting.observed import Observed
from jaxposi.inference.fitting.weights import best_weights

PSEUDO_ROWS = 2.0
"""The worth of the penalty, which is spread evenly, so that a small table never gives a point mass."""

# A cautious fit gives the nulls as many more as ashr does (Stephens 2017), and more in step with the noise
# in their count. Simulated lists at a nominal 5% hold 5.3% nulls without the second term, and 5.0% with it.
_NULL_ROWS, _NULL_ROWS_PER_ROOT = 9.0, 0.4
# The added nulls count as having passed the filter with at least this chance.
_LEAST_CHANCE = 0.005

# Tolerances, in log likelihood.
SEARCHING, FINAL = 1e-3, 1e-10
_MOST_ROUNDS = 30


class Fitted(NamedTuple):
    """An account with its numbers found.

    Attributes:
        score: The penalised log likelihood.
        counts: How many rows each cell and node is expected to hold.
        log_density: Of each one's z.
    """

    account: Account
    components: Components
    weights: Floats
    score: float
    counts: Floats
    log_density: Floats

    @property
    def penalty(self) -> float:
        """The part of the score that is not likelihood. It is zero for equal weights."""
        return PSEUDO_ROWS * float(np.log(len(self.weights) * self.weights).mean())


def null_rows(observed: Observed) -> float:
    return _NULL_ROWS + _NULL_ROWS_PER_ROOT * observed.rows**0.5


def penalised_weights(
    counts: Floats, matrices: Densities, nulls: float, tolerance: float, start: Floats | None
) -> tuple[Floats, float]:
    """The best weights and their penalty, with so many more rows from the first component."""
    density, probability, _ = matrices
    size = len(density)
    pseudo_rows, chance = np.full(size, PSEUDO_ROWS / size), np.ones(size)
    if nulls:
        counts, density = np.append(counts, nulls), np.hstack([density, np.eye(size, 1)])
        if probability is not None:
            # These nulls got past the filter too, or they would hardly weigh on the rows that did.
            chance = np.maximum(probability @ counts[:-1] / counts[:-1].sum(), _LEAST_CHANCE)
            probability = np.hstack([probability, chance[:, None]])
    weights = best_weights(counts, density, probability, pseudo_rows, tolerance, start)
    return weights, pseudo_rows @ np.log(size * weights) + nulls * np.log(weights[0] / (weights @ chance))


def fit_weights(
    account: Account,
    components: Components,
    observed: Observed,
    tolerance: float,
    *,
    start: Fitted | None = None,
    shifts: Shifts = NO_SHIFTS,
    is_cautious: bool = False,
) -> Fitted:
    """The best weights, with all else held. A cautious fit favours the first component, the nulls."""
    size = len(components.scale)
    nulls = is_cautious * null_rows(observed)
    matrices = densities(account, components, observed, shifts)
    weights = start.weights if start and len(start.weights) == size else None
    counts = observed.cells.rows
    if len(observed.rough.rows):
        guess = np.full(size, 1 / size) if weights is None else weights
        counts = observed.log_likelihood(matrices.log_density(guess))[1]
    score = -math.inf
    # Rough rows are shared out among their nodes by the EM algorithm.
    for _ in range(_MOST_ROUNDS):
        weights, penalty = penalised_weights(counts, matrices, nulls, tolerance, weights)
        log_density, previous = matrices.log_density(weights), score
        score, counts = observed.log_likelihood(log_density)
        score += penalty
        if not len(observed.rough.rows) or score - previous < max(10 * tolerance, 1e-4):
            break
    assert weights is not None
    return Fitted(account, components, weights, score, counts, log_density)


def free_numbers(account: Account, unit: float) -> tuple[Floats, Floats]:
    """The numbers to be fitted, free of units, and the range of each."""
    known = {
        "centre": (account.centre / unit, (-np.inf, np.inf)),
        "variance": (account.variance, (0, np.inf)),
        # The factor starts at the spread of most rows' z. Far below that, it would fit only the narrowest.
        "se_factor": (account.se_factor, (0.85 * account.se_factor, account.se_factor)),
    }
    listed = [known[name] for name in account.free]
    if account.filter:
        listed += [(value, account.filter.free_range) for value in account.filter.free]
    return np.array([value for value, _ in listed]), np.reshape([limits for _, limits in listed], (-1, 2))


def with_numbers(account: Account, numbers: Floats, unit: float) -> Account:
    changes: dict[str, object] = {
        name: float(value) * (unit if name == "centre" else 1)
        for name, value in zip(account.free, numbers, strict=False)
    }
    if account.filter:
        changes["filter"] = dataclasses.replace(account.filter, free=tuple(numbers[len(account.free) :]))
    return account.changed(**changes)


def row_slopes(fitted: Fitted, observed: Observed, shifts: Shifts = NO_SHIFTS) -> Floats:
    """The derivative of each cell's log density in each free number, with the weights held."""
    unit = observed.unit
    numbers, _ = free_numbers(fitted.account, unit)
    slopes = np.empty((len(numbers), len(fitted.counts)))
    for slope, step in zip(slopes, np.diag(1e-6 + 1e-10 * abs(numbers)), strict=True):
        moved = with_numbers(fitted.account, numbers + step, unit)
        matrices = densities(moved, fitted.components, observed, shifts)
        slope[:] = (matrices.log_density(fitted.weights) - fitted.log_density) / step.sum()
    return slopes


def fit_account(
    account: Account, observed: Observed, components: Components | None = None, is_cautious: bool = False
) -> Fitted:
    """Searches the free numbers, and solves for the weights at each try.

    At the best weights the score is flat in them, so its slope in another number is that with them held.
    """
    unit = observed.unit
    components = components or grid_of_components(account, observed.typical, observed.log_unit, NO_SHIFTS)
    best = fit_weights(account, components, observed, SEARCHING, is_cautious=is_cautious)
    origin, limits = free_numbers(account, unit)
    if not len(origin):
        return best
    first, slopes = best, row_slopes(best, observed)
    # In steps of about a standard error, the search needs few tries and one tolerance.
    step = np.minimum((slopes**2 @ best.counts + 1e-12) ** -0.5, 1 + abs(origin))

    def loss(x: Floats) -> tuple[float, Floats]:
        nonlocal best
        if not x.any():
            return 0.0, -step * (slopes @ first.counts)
        moved = with_numbers(account, origin + step * x, unit)
        fitted = fit_weights(moved, components, observed, SEARCHING, start=best, is_cautious=is_cautious)
        best = max(best, fitted, key=lambda each: each.score)
        return first.score - fitted.score, -step * (row_slopes(fitted, observed) @ fitted.counts)

    # One normal is cheap to fit, and its numbers are reported to many digits.
    options = {"gtol": 1e-5, "ftol": 0} if account.shape == "normal" else {"gtol": 0.15, "maxfun": 15}
    bounds = (limits - origin[:, None]) / step[:, None]
    minimize(loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return best


def gain_from_skew(fitted: Fitted, observed: Observed) -> float:
    """The log likelihood that is lost if each shifted component shares its weight with its mirror image."""
    weights, loc = fitted.weights.copy(), fitted.components.loc
    weights[loc > 0] = weights[loc < 0] = (weights[loc > 0] + weights[loc < 0]) / 2
    matrices = densities(fitted.account, fitted.components, observed, NO_SHIFTS)
    return float(fitted.counts @ (fitted.log_density - matrices.log_density(weights)))

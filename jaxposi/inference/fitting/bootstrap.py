"""A fit's own uncertainty, by the Bayesian bootstrap."""

from collections.abc import Iterator

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.account_fit import (
    PSEUDO_ROWS,
    Fitted,
    fit_account,
    fit_weights,
    free_numbers,
    null_rows,
    penalised_weights,
    row_slopes,
    with_numbers,
)
from jaxposi.inference.fitting.accounts import Densities, Shifts, densities
from jaxposi.inference.fitting.observed import Observed

DRAWS = 32
# In log likelihood. A draw lies about one unit from the fit for each number that the rows determine.
_TOLERANCE = 0.03


def bootstrap(fitted: Fitted, observed: Observed, shifts: Shifts, draws: int) -> Iterator[Fitted]:
    """The fit again, with random weights on the rows each time.

    No resampling shows that tiny effects may be none, so most of the draws are of a cautious fit. The
    prior itself stands for the other view, since a total measures the draws from there.
    """
    account, components, random = fitted.account, fitted.components, np.random.default_rng(0)
    for is_cautious, count in (False, draws // 4), (True, draws - draws // 4):
        if is_cautious and shifts.are_absent:
            account = fit_account(account, observed, components, is_cautious=True).account
        base = fit_weights(
            account, components, observed, _TOLERANCE, start=fitted, shifts=shifts, is_cautious=is_cautious
        )
        # The draws must not depend on the order of the rows, their units or their signs.
        order = np.lexsort([observed.cells.log_se, abs(observed.cells.z).astype(np.float32)])
        counts = np.empty((count, len(order)))
        counts[:, order] = random.gamma(np.maximum(base.counts[order], 1e-9), size=counts.shape)
        yield from _refits(base, observed, shifts, counts, is_cautious * null_rows(observed))


def _refits(
    base: Fitted, observed: Observed, shifts: Shifts, counts: Floats, nulls: float
) -> Iterator[Fitted]:
    """For each line of counts, the weights are solved for, and the other numbers take one Newton step."""
    unit, setting = observed.unit, (base.components, observed, shifts)
    matrices, (numbers, limits) = densities(base.account, *setting), free_numbers(base.account, unit)
    steps = (counts - base.counts) @ _influence(base, row_slopes(base, observed, shifts), matrices).T
    for own_counts, step in zip(counts, steps, strict=True):
        moved = with_numbers(base.account, np.clip(numbers + step, *limits.T), unit)
        matrices = densities(moved, *setting) if len(step) else matrices
        weights, _ = penalised_weights(own_counts, matrices, nulls, _TOLERANCE, base.weights)
        yield base._replace(account=moved, weights=weights)


def _influence(fitted: Fitted, slopes: Floats, matrices: Densities) -> Floats:
    """How far one more row in each cell moves each free number, once the weights have adapted."""
    (density, probability, _), weights = matrices, fitted.weights
    before = 1 if probability is None else probability / (weights @ probability)
    scores = np.vstack([slopes, weights[:, None] * (density / (weights @ density) - before)])
    # The penalty bounds how far a weight can go. A number that the rows say nothing of moves by about one.
    ridge = np.append(np.full(len(slopes), 0.25), np.full(len(weights), PSEUDO_ROWS / len(weights)))
    return np.linalg.solve(scores * fitted.counts @ scores.T + np.diag(ridge), scores)[: len(slopes)]

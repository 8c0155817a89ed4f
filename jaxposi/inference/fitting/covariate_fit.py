"""How covariates move the centre and the scale of one account's prior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.account_fit import (
    SEARCHING,
    Fitted,
    fit_weights,
    free_numbers,
    row_slopes,
    with_numbers,
)
from jaxposi.inference.fitting.accounts import Account, Shifts, densities, grid_of_components
from jaxposi.inference.fitting.covariate_bases import Basis
from jaxposi.inference.fitting.observed import Observed
from jaxposi.inference.fitting.ridge import BLOCK_COST, block_precisions, inverse
from jaxposi.model.covariates import Term

_MOST_STEPS = 25
_DIFFERENCE_STEP = 1e-6
_LONGEST_SCALE_STEP = 2.0
_ROWS_IN_A_STRATUM, _MOST_STRATA = 100, 20


class CovariateFit(NamedTuple):
    """An account with its covariates.

    Attributes:
        fitted: Its score is the log evidence, with the coefficients integrated out.
        terms: What each covariate adds.
        shifts: Each cell's, as the other cells would have estimated them. Weights that are fitted to
            these take in the coefficients' errors, which matter in small groups.
    """

    fitted: Fitted
    terms: tuple[Term, ...]
    shifts: Shifts


class _Design:
    """The coefficients are those of the centre, those of the log scale, and the account's own numbers."""

    def __init__(self, bases: list[Basis], moves_centre: bool) -> None:
        self.bases = bases
        self.to_cells = sparse.hstack([each.to_cells for each in bases], "csr")
        self.shapes = block_diag(
            *(np.hstack([np.zeros((each.to_cells.shape[1], 0)), *each.shapes]) for each in bases)
        )
        widths = [shape.shape[1] for each in bases for shape in each.shapes]
        blocks = np.repeat(np.arange(len(widths)), widths)
        self.size, self.blocks = len(blocks), np.append(blocks, blocks + len(widths))
        self.open = np.repeat([moves_centre, True], self.size)

    def halves(self, coefficients: Floats) -> Floats:
        return coefficients[: 2 * self.size].reshape(2, self.size)

    def shifts(self, coefficients: Floats) -> Shifts:
        return Shifts(*(self.to_cells @ (self.shapes @ half) for half in self.halves(coefficients)))

    def terms(self, coefficients: Floats, unit: float) -> tuple[Term, ...]:
        ends = np.cumsum([each.to_cells.shape[1] for each in self.bases])[:-1]
        locs, log_scales = (np.split(self.shapes @ half, ends) for half in self.halves(coefficients))
        return tuple(
            each.term(loc * unit, scale)
            for each, loc, scale in zip(self.bases, locs, log_scales, strict=True)
        )

    def moments(self, slopes: Floats, roots: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """The gradient and the information, from each cell's slopes and a root of their covariance."""

        def scores(lines: Floats) -> sparse.csr_array:
            of_shifts = (self.to_cells * line[:, None] for line in lines[:2])
            return sparse.hstack([*of_shifts, sparse.csr_array(lines[2:].T)], "csr")

        shapes = block_diag(self.shapes, self.shapes, np.eye(len(slopes) - 2))
        information = sum((each.T @ each).toarray() for each in map(scores, roots * np.sqrt(counts)))
        return counts @ scores(slopes) @ shapes, shapes.T @ information @ shapes

    def least_squares(self, observed: Observed, centre: float) -> Floats:
        """The centre's coefficients by weighted least squares."""
        cells, unit = observed.cells, observed.unit
        weighted = self.to_cells * observed.by_precision(cells).rows[:, None]
        normal = self.shapes.T @ (weighted.T @ self.to_cells).toarray() @ self.shapes
        return np.linalg.solve(
            normal + 1e-3 * np.eye(self.size), (cells.b - centre) / unit @ weighted @ self.shapes
        )

    def variances(self, covariance: Floats, counts: Floats) -> Iterator[Floats]:
        """Of each cell's two shifts, less the mean shift, whose error the centre and the weights take up."""
        mean = counts @ self.to_cells / counts.sum()
        for own in slice(self.size), slice(self.size, 2 * self.size):
            of_values = self.shapes @ covariance[own, own] @ self.shapes.T
            squares = self.to_cells.multiply(self.to_cells @ of_values).sum(1)
            yield squares - 2 * self.to_cells @ (of_values @ mean) + mean @ of_values @ mean


def _slopes(fitted: Fitted, observed: Observed, shifts: Shifts) -> Floats:
    """Of each cell's log density: in its two shifts, in the account's numbers, and in a common scale."""
    lines = []
    for moved in (
        shifts._replace(loc=shifts.loc + _DIFFERENCE_STEP),
        shifts._replace(log_scale=shifts.log_scale + _DIFFERENCE_STEP),
    ):
        matrices = densities(fitted.account, fitted.components, observed, moved)
        lines.append((matrices.log_density(fitted.weights) - fitted.log_density) / _DIFFERENCE_STEP)
    # The weights can mimic a common scale, so it is allowed for, but never applied.
    return np.vstack([*lines, row_slopes(fitted, observed, shifts), lines[1]])


def _covariance_roots(slopes: Floats, fitted: Fitted, observed: Observed, shifts: Shifts) -> Floats:
    """For each cell, columns whose outer products add up to the covariance of its slopes.

    That is estimated from all the cells that are about as noisy. A small group's own slopes would not do:
    they are least just where its rows agree by chance.
    """
    cells = observed.cells._replace(rows=fitted.counts)
    log_se = cells.log_se - observed.log_unit
    noise = (1 - np.mean(fitted.account.powers)) * log_se - shifts.log_scale
    count = int(np.clip(observed.rows // _ROWS_IN_A_STRATUM, 1, _MOST_STRATA))
    stratum = np.searchsorted(cells.quantile(noise, np.arange(1, count) / count), noise)
    # A slope in a centre is in proportion to 1 / se.
    is_centre = [True, False, *(name == "centre" for name in fitted.account.free)]
    sizes = np.exp(-np.outer(np.pad(is_centre, (0, len(slopes) - len(is_centre))), log_se))
    roots = np.zeros((len(slopes), *slopes.shape))
    for own in (stratum == each for each in np.unique(stratum)):
        scaled, counts = slopes[:, own] / sizes[:, own], fitted.counts[own]
        values, vectors = np.linalg.eigh(scaled * counts @ scaled.T / (counts.sum() + 1e-300))
        roots[:, :, own] = (vectors * np.sqrt(np.maximum(values, 0))).T[:, :, None]
    return roots * sizes


def _refit(account: Account, observed: Observed, shifts: Shifts, start: Fitted | None) -> Fitted:
    components = grid_of_components(account, observed.cells, observed.log_unit, shifts)
    return fit_weights(account, components, observed, SEARCHING, start=start, shifts=shifts)


def fit_covariates(
    account: Account, observed: Observed, bases: list[Basis], moves_centre: bool
) -> CovariateFit:
    """Gauss-Newton steps. Each sets the ridge penalties by the evidence of its quadratic likelihood."""
    design, unit = _Design(bases, moves_centre), observed.unit
    numbers, limits = free_numbers(account, unit)
    coefficients = np.concatenate([np.zeros(2 * design.size), numbers, [0]])
    blocks = np.append(design.blocks, np.full(len(numbers) + 1, -1))
    allowed = np.flatnonzero(np.append(design.open, np.ones(len(numbers) + 1, bool)))
    own = slice(2 * design.size, -1)
    fitted = _refit(account, observed, design.shifts(coefficients), None)
    if moves_centre:
        # From zero, the steps may never find groups that lie many standard errors apart.
        guess = np.append(design.least_squares(observed, account.centre), coefficients[design.size :])
        tried = _refit(account, observed, design.shifts(guess), None)
        if tried.score > fitted.score + 2 * design.size:
            coefficients, fitted = guess, tried
    for remaining in range(_MOST_STEPS)[::-1]:
        shifts = design.shifts(coefficients)
        slopes = _slopes(fitted, observed, shifts)
        roots = _covariance_roots(slopes, fitted, observed, shifts)
        gradient, information = design.moments(slopes, roots, fitted.counts)
        linear, precision = gradient + information @ coefficients, np.full(len(blocks), np.inf)
        precision[allowed] = block_precisions(
            information[np.ix_(allowed, allowed)], linear[allowed], blocks[allowed]
        )
        kept, covariance = precision < np.inf, np.zeros_like(information)
        curvature = information[np.ix_(kept, kept)] + np.diag(precision[kept])
        covariance[np.ix_(kept, kept)] = inverse(curvature)
        target = covariance @ linear
        target[own], target[-1] = np.clip(target[own], *limits.T), 0
        step, ridge = target - coefficients, np.where(kept & (blocks >= 0), precision, 0)
        is_dropping = coefficients[~kept].any()
        if not remaining or (not is_dropping and step[kept] @ curvature @ step[kept] < 0.1):
            break
        design.halves(step)[1] /= max(1, np.max(np.abs(design.shifts(step).log_scale)) / _LONGEST_SCALE_STEP)
        before = fitted.score - ridge @ coefficients**2 / 2
        for length in 0.5 ** np.arange(5):
            trial = np.where(kept, coefficients + length * step, 0)
            moved = with_numbers(account, trial[own], unit)
            tried = fit_weights(
                moved, fitted.components, observed, SEARCHING, start=fitted, shifts=design.shifts(trial)
            )
            if is_dropping or tried.score - ridge @ trial**2 / 2 > before:
                break
        else:
            break
        coefficients, fitted = trial, _refit(moved, observed, design.shifts(trial), tried)

    shrunk = np.flatnonzero(ridge)
    volume = np.linalg.slogdet(covariance[np.ix_(shrunk, shrunk)] * ridge[shrunk])[1]
    evidence = fitted.score + (volume - ridge @ coefficients**2) / 2 - BLOCK_COST * len(set(blocks[shrunk]))
    # One Newton step takes each cell's own influence out of its shifts, as in approximate leave-one-out.
    left_out = []
    own_information, variances = (roots**2).sum(0), design.variances(covariance, fitted.counts)
    for shift, slope, each, variance in zip(shifts, slopes, own_information, variances, strict=False):
        leverage = np.minimum(variance * each, 0.7)
        left_out.append(shift - variance * slope * np.minimum(fitted.counts, 1) / (1 - leverage))
    return CovariateFit(fitted._replace(score=evidence), design.terms(coefficients, unit), Shifts(*left_out))

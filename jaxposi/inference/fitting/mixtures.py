"""From fitted accounts to the prior that users get."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.account_fit import FINAL, Fitted, fit_weights, row_slopes
from jaxposi.inference.fitting.accounts import Shifts, densities
from jaxposi.inference.fitting.cautious import cautious_fit
from jaxposi.inference.fitting.cells import Cells
from jaxposi.inference.fitting.observed import Observed
from jaxposi.model.families import Draws, NormalMixture
from jaxposi.numerics.conjugate import conjugate_parts
from jaxposi.numerics.moments import mix

# The most weight that a single normal may take from the mixture, and the log odds that it starts with.
_MOST_NORMAL_SHARE, _NORMAL_LOG_ODDS = 0.9, 1.5


class Mixture(NamedTuple):
    """Normals with these means, and with the sd `scales × se^powers`, in the units of b."""

    weights: Floats
    error_weights: Floats
    locs: Floats
    scales: Floats
    powers: Floats

    @classmethod
    def of(cls, fitted: Fitted, unit: float) -> "Mixture":
        account, (centre_factor, loc, scale, power) = fitted.account, fitted.components
        scales = scale * unit ** (1 - power) * (account.variance**0.5 if account.shape == "normal" else 1)
        # Saved priors must not hold the factor, so sizes are tied to the corrected standard errors.
        scales = scales / account.se_factor**power
        return cls(fitted.weights, fitted.weights, centre_factor * account.centre + loc * unit, scales, power)

    def less(self, centre: float) -> "Mixture":
        return self._replace(locs=self.locs - centre)

    def posteriors(self, cells: Cells, se_factor: float) -> tuple[Floats, Floats, Floats]:
        """Each cell's log marginal density, and its posterior mean and sd in standard errors."""
        se = np.exp(cells.log_se) * se_factor
        z, locs = cells.z / se_factor, self.locs[:, None] / se
        scales = self.scales[:, None] * se ** (self.powers[:, None] - 1)
        whole = mix(conjugate_parts(z, self.weights[:, None] + 1e-300, locs, scales))
        return whole.log_mass, whole.mean, np.sqrt(whole.var)

    def as_prior(
        self, draws: list["Mixture"], *, on_z: bool, has_se: bool, radius: float, is_moved: bool = False
    ) -> NormalMixture:
        """`on_z` asks for z units, and `is_moved` says that covariates will shift the prior."""
        has_scale = self.scales > 0
        has_offset = self.error_weights is not self.weights and (is_moved or self.locs[~has_scale].any())
        on_z |= bool(
            has_scale.any() and (self.powers[has_scale] == 1).all() and not (self.locs.any() or has_offset)
        )
        has_powers = self.powers[has_scale].any() and not on_z
        # The prior and its draws are padded to one size, so that they share compiled code.
        size = max(len(each.weights) for each in (self, *draws))
        lines = np.array([np.pad(each, ((0, 0), (0, size - len(each.weights)))) for each in (self, *draws)])
        own, drawn = Mixture._make(lines[0]), Mixture._make(lines[1:].swapaxes(0, 1))
        return NormalMixture(
            own.weights,
            own.scales,
            own.locs,
            units="z" if on_z else "effect",
            se_powers=own.powers if has_powers else None,
            error_weights=None if self.error_weights is self.weights else own.error_weights,
            null_radius=radius if has_offset else None,
            needs_se=has_se and not on_z,
            draws=Draws(drawn.weights, drawn.scales, drawn.locs, drawn.powers if has_powers else None),
        )


def final_mixture(
    searched: Fitted, observed: Observed, coarse: Observed, null: float | None, shifts: Shifts
) -> Mixture:
    """The account's weights on all the cells, with those for error rates. `null=None` means the centre."""
    account, unit = searched.account, observed.unit
    if account.shape == "normal":
        return Mixture.of(searched, unit)
    fitted = fit_weights(account, searched.components, observed, FINAL, start=searched, shifts=shifts)
    if "centre" in account.free and account.powers == (0,):
        weights = (
            _towards_one_normal(fitted, observed, shifts) if account.shape == "symmetric" else fitted.weights
        )
        fitted = _with_uncertain_centre(fitted, observed, shifts)._replace(weights=weights)
    own = Mixture.of(fitted, unit)
    cautious = Mixture.of(
        cautious_fit(fitted, observed, coarse, account.centre if null is None else null, shifts), unit
    )
    return _merged(
        [own._replace(error_weights=0 * own.weights), cautious._replace(weights=0 * cautious.weights)]
    )


def _towards_one_normal(fitted: Fitted, observed: Observed, shifts: Shifts) -> Floats:
    """Averages the weights with the posterior of a single normal's scale, by the evidence for each.

    Rates that scatter about a common value are often near normal, and free weights then mostly fit noise.
    """
    density, probability, offset = densities(fitted.account, fitted.components, observed, shifts)
    alone = (np.log(density if probability is None else density / probability) + offset).reshape(
        len(density), -1
    )
    log_likelihoods = np.array([observed.log_likelihood(line)[0] for line in alone])
    log_odds = logsumexp(log_likelihoods) - math.log(len(density)) - fitted.score + _NORMAL_LOG_ODDS
    share = _MOST_NORMAL_SHARE * expit(log_odds)
    return (1 - share) * fitted.weights + share * softmax(log_likelihoods)


def _with_uncertain_centre(fitted: Fitted, observed: Observed, shifts: Shifts) -> Fitted:
    """Widens the components that move with the centre by its error."""
    information = (
        row_slopes(fitted, observed, shifts)[fitted.account.free.index("centre")] ** 2 @ fitted.counts
    )
    # A few rows that happen to agree show little slope, but pin the centre no worse than one of them does.
    error = abs(fitted.components.centre_factor) / math.sqrt(max(information, 1))
    return fitted._replace(
        components=fitted.components._replace(scale=np.hypot(fitted.components.scale, error))
    )


def blend(mixtures: list[Mixture], log_shares: Floats) -> Mixture:
    if len(mixtures) == 1:
        return mixtures[0]
    return _merged(
        [
            each._replace(weights=share * each.weights, error_weights=share * each.error_weights)
            for each, share in zip(mixtures, softmax(log_shares), strict=True)
        ]
    )


def _merged(mixtures: list[Mixture]) -> Mixture:
    """The distinct components in order of size, with their weights added up."""
    weights, error_weights, locs, scales, powers = map(np.concatenate, zip(*mixtures, strict=True))
    # Means that were worked out in two ways may differ in their last digits.
    keys = [powers * (scales > 0), scales, (locs / (abs(locs).max() or 1)).round(13)]
    _, first, index = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    totals = (np.bincount(index.ravel(), each) for each in (weights, error_weights))
    return Mixture._make([*totals, locs[first], scales[first], powers[first]])

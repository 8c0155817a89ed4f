"""Which accounts of a table to try, and how they rank."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxposi.inference.fitting import candidates
from jaxposi.inference.fitting.account_fit import Fitted, fit_account, gain_from_skew
from jaxposi.inference.fitting.accounts import Account
from jaxposi.inference.fitting.candidates import number_cost
from jaxposi.inference.fitting.filters import Best, Filter
from jaxposi.inference.fitting.observed import Observed
from jaxposi.inference.fitting.rough import FEWEST_EXACT_ROWS

# Costs are in log likelihood: minus the log of an account's prior odds against the simplest.
_SCALE_COSTS = {(0.0,): 0.0, (1.0,): 1.5, (0.5,): 2.0, (0.0, 0.5, 1.0): 2.0}
# A centre and a filter can explain the same rows, so an account with both costs more.
_CENTRE_WITH_FILTER_COST = 2.0
# A gap at zero is far more often a filter than two clusters of effects.
_MIRROR_COST = 2.0
# No model is exactly right, so a claim about the table's origin must also gain this much for each row.
_COST_PER_ROW = 0.002
# A handful of rows is easy to overfit with a cut or a centre, so each also costs this over their number.
_FEW_ROWS_COST = 8.0
# `fit` refuses a table whose errors are too large, so that takes strong evidence and a gross factor.
_FACTOR_COST, _MOST_FACTOR, _FEWEST_ROWS_FOR_A_FACTOR = 5.0, 0.75, 10
# Errors in percent are a hundred times too large. Far beyond that, the estimates are merely tied.
_LEAST_FACTOR = 1e-3
# The spread of z that holds nine rows in ten may exceed that of the middle half by this factor.
_SHARES, _MOST_WIDENING = np.array([0.5, 0.9]), 1.3


@dataclasses.dataclass(frozen=True)
class Known:
    """What the user has said of a table. The rest is searched.

    Attributes:
        contents: `"complete"`, `"hits"`, `"partial"` or `"winners"`; or `"auto"`.
        filter: The filter itself.
        threshold: One on |z| that the user cares about, and so may have cut the table at.
        least_effect: The cut on |b|.
        power: Of se in the effects' size.
        centre: Of the effects.
        is_normal: Whether the prior is a single normal.
        null: The effect that error rates are measured from, or None for the centre.
    """

    contents: str = "auto"
    filter: Filter | None = None
    threshold: float | None = None
    least_effect: float | None = None
    power: float | None = None
    centre: float | None = None
    is_normal: bool = False
    null: float | None = 0.0

    @property
    def is_filter_open(self) -> bool:
        return self.contents == "auto" and self.filter is None and self.least_effect is None


class Ranked(NamedTuple):
    fitted: Fitted
    filter_cost: float
    log_odds: float
    """The score less all costs: the account's log posterior odds, up to a constant."""


def rank_accounts(observed: Observed, known: Known) -> list[Ranked]:
    """The accounts that were tried, best first."""
    search = _Search(observed, known)
    search.run()
    return search.ranking()


def _filters(observed: Observed, known: Known) -> Iterator[tuple[Filter | None, float]]:
    contents = known.contents if known.least_effect is None else "hits"
    if known.filter or contents == "complete":
        yield known.filter, 0.0
        return
    found: list[candidates.Costed] = []
    if contents in ("auto", "hits"):
        found += candidates.hard_cuts(observed, known.threshold, known.least_effect)
    if contents in ("auto", "partial"):
        found += candidates.leaky_cuts(observed, known.threshold, contents == "partial")
    if contents == "winners" or (contents == "auto" and not observed.is_mostly_rough):
        found += candidates.best_of_several(observed, contents == "winners")
    if contents == "auto":
        yield None, 0.0
    elif not found:
        raise ValueError(
            f"the table is said to hold only hits, but some rows have |z| as low as {observed.least_z:.2g}; "
            "give the threshold, or call it partial"
        )
    for each, cost in found:
        yield each, cost + _COST_PER_ROW * observed.rows + _FEW_ROWS_COST / observed.rows


class _Search:
    """Tries every filter with a plain prior, and then refines the prior of the best accounts."""

    def __init__(self, observed: Observed, known: Known) -> None:
        self.observed, self.known = observed, known
        self.tried: list[Ranked] = []
        self.scales: list[tuple[float, ...]] = list(_SCALE_COSTS)
        if known.power is not None or known.is_normal:
            self.scales = [(known.power or 0.0,)]
        elif observed.exact.rows.sum() < FEWEST_EXACT_ROWS and len(observed.rough.rows):
            self.scales = [(1.0,)]
        elif np.ptp(observed.typical.log_se) < 0.05:
            self.scales = [(0.0,)]

    def ranking(self) -> list[Ranked]:
        return sorted(self.tried, key=lambda ranked: -ranked.log_odds)

    def run(self) -> None:
        plain = Account(powers=self.scales[0], centre=self.known.centre or 0.0)
        if self.known.is_normal:
            plain = self._centred(plain.changed(shape="normal", free=("variance",), variance=1.0))
        for each, cost in _filters(self.observed, self.known):
            self._try_scales(self._try(plain.changed(filter=each), cost), self.scales[1:2])
        if self.known.is_normal:
            return
        for leader in self._leaders():
            self._try_scales(leader, self.scales[2:])
        if self.observed.is_mostly_rough:
            return
        if self.known.centre is None:
            self._try_centres_and_skew()
        if self.known.is_filter_open:
            self._try_se_factor(plain)

    def _leaders(self) -> list[Ranked]:
        """The best account with a filter, and the best without."""
        leaders = {ranked.fitted.account.filter is None: ranked for ranked in self.ranking()[::-1]}
        return sorted(leaders.values(), key=lambda ranked: -ranked.log_odds)

    def _try(self, account: Account, filter_cost: float) -> Ranked:
        fitted = fit_account(account, self.observed)
        ranked = Ranked(fitted, filter_cost, fitted.score - filter_cost - self._prior_cost(fitted))
        self.tried.append(ranked)
        return ranked

    def _try_scales(self, base: Ranked, scales: list[tuple[float, ...]]) -> None:
        for powers in scales:
            self._try(base.fitted.account.changed(powers=powers), base.filter_cost)

    def _prior_cost(self, fitted: Fitted) -> float:
        account = fitted.account
        numbers = len(account.free) + (account.shape in ("skewed", "mirrored"))
        cost = numbers * number_cost(self.observed)
        if len(self.scales) > 1:
            cost += _SCALE_COSTS[account.powers]
        # The extra components also fill the gaps of the grid, which is no reason to claim skew.
        if account.shape == "skewed" and gain_from_skew(fitted, self.observed) < number_cost(self.observed):
            cost += _COST_PER_ROW * self.observed.rows
        if account.filter and self.tried and not self.tried[0].fitted.account.filter:
            # Weight on components that a filter hides is free, which is no evidence of that filter.
            cost += max(0, fitted.penalty - self.tried[0].fitted.penalty)
        if account.shape == "mirrored":
            cost += _MIRROR_COST + _COST_PER_ROW * self.observed.rows
        if account.se_factor != 1:
            cost += _FACTOR_COST + number_cost(self.observed) + _COST_PER_ROW * self.observed.rows
        if "centre" in account.free and not self.known.is_normal:
            cost += _FEW_ROWS_COST / self.observed.rows + _CENTRE_WITH_FILTER_COST * bool(account.filter)
        return cost

    def _centred(self, account: Account) -> Account:
        """The account with a centre to be fitted, unless that is known."""
        if self.known.centre is not None:
            return account
        cells = self.observed.typical
        centre = float(self.observed.by_precision(cells).quantile(cells.b, 0.5))
        if account.filter and cells.quantile(abs(cells.z), 0.25) < 8:
            centre /= 2  # the filter has pushed the rows outward
        tiny = 1e-9 * self.observed.unit
        return account.changed(centre=centre or tiny, free=(*account.free, "centre"))

    def _try_centres_and_skew(self) -> None:
        leaders, has_both_signs = self._leaders(), not candidates.common_sign(self.observed)
        clear = self.observed.typical.take(abs(self.observed.typical.z) > 2)
        if has_both_signs and len(clear.z) and any(not leader.fitted.account.filter for leader in leaders):
            # Effects that lie well to either side of zero leave a gap there, as a filter does.
            centre = float(clear.quantile(abs(clear.b), 0.5))
            self._try(Account("mirrored", self.scales[0], centre, free=("centre",)), 0.0)
        for leader in leaders:
            account, cost = leader.fitted.account, leader.filter_cost
            if isinstance(account.filter, Best) and self.known.filter is None:
                continue  # winners look shifted and skewed already
            on_effects = account.changed(powers=self.scales[0])
            centred = self._try(self._centred(on_effects), cost).fitted.account
            # Far from zero, sizes that seem to follow se are more likely a centre that does.
            is_offset = abs(centred.centre) <= null_radius(self.observed)
            if account.powers != centred.powers and is_offset:
                self._try(centred.changed(powers=account.powers), cost)
            if self.scales[0] == (0,) and (has_both_signs or not account.filter):
                self._try(on_effects.changed(shape="skewed"), cost)
                self._try(centred.changed(shape="skewed"), cost)
                if account.powers != (0,) and is_offset:
                    self._try(account.changed(shape="skewed", powers=self.scales[-1]), cost)

    def _try_se_factor(self, plain: Account) -> None:
        cells = self.observed.typical.take(self.observed.typical.z != 0)  # exact zeros are no sign of it
        if cells.rows.sum() < _FEWEST_ROWS_FOR_A_FACTOR:
            return
        for account in dict.fromkeys([plain, self._centred(plain)]):
            residual = abs(cells.z - account.centre * np.exp(-cells.log_se))
            core, bulk = cells.quantile(residual, _SHARES) / ndtri((1 + _SHARES) / 2)
            # If only some rows are too narrow, as rare events are, a factor would inflate the rest.
            if _LEAST_FACTOR < bulk < _MOST_FACTOR and bulk <= _MOST_WIDENING * core:
                # A smaller factor and many tiny effects fit as well, so the factor is that of a cautious fit.
                narrow = account.changed(se_factor=bulk, free=(*account.free, "se_factor"))
                narrow = fit_account(narrow, self.observed, is_cautious=True).account.changed(
                    free=account.free
                )
                self._try_scales(self._try(narrow, 0.0), self.scales[1:2])


def null_radius(observed: Observed) -> float:
    """A centre this near zero may be no more than an offset that the nulls share: half the median se."""
    return 0.5 * observed.unit

"""Which account of a table won, and the prior that follows."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from jaxposi.arrays import Floats
from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.fitting import descriptions
from jaxposi.inference.fitting.account_fit import Fitted
from jaxposi.inference.fitting.accounts import NO_SHIFTS, Account, Shifts
from jaxposi.inference.fitting.bootstrap import DRAWS, bootstrap
from jaxposi.inference.fitting.covariate_bases import basis
from jaxposi.inference.fitting.covariate_fit import CovariateFit, fit_covariates
from jaxposi.inference.fitting.mean_interval import profile_interval, with_publication_bias
from jaxposi.inference.fitting.mixtures import Mixture, blend, final_mixture
from jaxposi.inference.fitting.observed import Observed
from jaxposi.inference.fitting.search import Known, Ranked, null_radius, rank_accounts
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.families import NormalMixture
from jaxposi.model.rules import Rule
from jaxposi.numerics.threads import numpy_as_engine

# Accounts are compared on this many cells, or on more if a given rule adds two axes to them.
_SEARCH_CELLS = 800
# Another account is allowed for if it is this probable, and moves the top rows by this many posterior sds.
_LEAST_PROBABILITY, _LEAST_DISAGREEMENT = 0.1, 0.25
_MOST_ALTERNATIVES = 2
_TOO_FEW_ROWS = 20
# The factor on se starts from the 90% quantile of |z|. For n normal rows its relative error is this over √n.
_FACTOR_ERROR = 0.9


class Alternative(NamedTuple):
    """An account that fits about as well as the best, and gives other estimates.

    Attributes:
        description: In plain words.
        probability: Its posterior probability among the accounts that were tried.
    """

    description: str
    probability: float


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """How a table most likely came about, as `diagnose` returns it. Print it for a description.

    Attributes:
        prior: What `fit` returns. It allows for the `alternatives` too.
        selection: The rule that the rows passed, or None for a complete table.
        se_factor: What the standard errors must be multiplied by to go with the prior. Usually 1.
    """

    prior: NormalMixture | CovariatePrior
    selection: Rule | None
    se_factor: float
    account: Account
    other_accounts: tuple[tuple[Account, float], ...]
    observed: Observed
    known: Known

    @property
    def alternatives(self) -> tuple[Alternative, ...]:
        """The accounts that fit about as well and disagree. Usually there are none."""
        return tuple(
            Alternative(descriptions.contrast(other, self.account), chance)
            for other, chance in self.other_accounts
        )

    @numpy_as_engine()
    def mean_interval(self, level: float = 0.95) -> tuple[float, float]:
        """`(lower, upper)` for the mean of a meta-analysis, by profile likelihood.

        It allows for the errors in the sd and in the selection's weights. A search can miss or mistake
        a filter, so with `selection="auto"` it also spans the interval under a step at z = ±1.96.

        Raises:
            ValueError: Unless `family="normal"` was fitted, with no covariates and no given center.
        """
        if not self._has_fitted_mean:
            raise ValueError("mean_interval needs family='normal', with no covariates and no given center")
        level, coarse = fraction(level, "level"), _for_search(self.observed)
        accounts = [self.account]
        if self.known.is_filter_open:
            accounts.append(with_publication_bias(self.account, coarse))
        lower, upper = zip(*(profile_interval(each, coarse, level) for each in accounts), strict=True)
        return min(lower), max(upper)

    @property
    def _has_fitted_mean(self) -> bool:
        return self.known.is_normal and self.known.centre is None and isinstance(self.prior, NormalMixture)

    def factor_variance(self, shrinkage: float) -> float:
        """What the error in `se_factor` adds to the variance of a total that lies this far from its raw sum.

        By Tweedie's formula the shrinkage is se² times a slope that the rows fix, so it has twice the
        factor's relative error.
        """
        return 0.0 if self.se_factor == 1 else (2 * _FACTOR_ERROR * shrinkage) ** 2 / self.observed.rows

    def lines(self, options: descriptions.Options, level: float = 0.95) -> list[str]:
        """The description, a fact to a line, naming the `options` that would overrule it."""
        lines = [descriptions.describe_table(self.account, self.known, options)]
        if self.se_factor != 1:
            lines.append(descriptions.describe_factor(self.se_factor, options))
        unit, rows = self.observed.unit, self.observed.rows
        if self._has_fitted_mean:
            lines += descriptions.describe_normal(
                self.account, unit, self.mean_interval(level), level, options
            )
            if self.known.is_filter_open and self.account.filter is None:
                lines.append(descriptions.describe_cautious_interval(options))
        else:
            lines += descriptions.describe_prior(self.prior, self.account, unit * self.se_factor)
        for other, chance in self.other_accounts:
            lines.append(descriptions.describe_alternative(other, chance, self.account, options))
        if rows < _TOO_FEW_ROWS:
            lines.append(descriptions.describe_small_table(rows, options))
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.lines(descriptions.IN_PYTHON))


def _for_search(observed: Observed) -> Observed:
    return observed.coarse(_SEARCH_CELLS * (1 + 2 * len(observed.exact.limits)))


@numpy_as_engine()
def diagnose_rows(
    observed: Observed, known: Known, levels: Mapping[str, dict[str, int] | None], has_se: bool
) -> Diagnosis:
    """`levels` are those of `Bins`. The selection is left for the caller, who may hold each row's se."""
    coarse = _for_search(observed)
    ranking = rank_accounts(coarse, known)
    on_z = not has_se and known.power != 0
    as_prior = functools.partial(Mixture.as_prior, on_z=on_z, has_se=has_se, radius=null_radius(observed))
    prior: NormalMixture | CovariatePrior
    with_covariates = _with_covariates(ranking, observed, known, levels) if levels else None
    if with_covariates and any(term.locs.any() or term.log_scales.any() for term in with_covariates.terms):
        fitted, terms, shifts = with_covariates
        account, alternatives, unweighted = fitted.account, [], observed.unweighted()
        mixture = final_mixture(fitted, unweighted, coarse, known.null, shifts).less(account.centre)
        draws = [draw.less(account.centre) for draw in _draws(fitted, unweighted, shifts, DRAWS)]
        is_moved = bool(account.centre) or any(term.locs.any() for term in terms)
        prior = CovariatePrior(as_prior(mixture, draws, is_moved=is_moved), account.centre, terms)
    else:
        (best, _), *alternatives = plausible = _plausible_accounts(ranking, coarse)
        account, prior = best.fitted.account, as_prior(*_averaged(plausible, observed, coarse, known.null))
        if with_covariates:
            prior = CovariatePrior(prior, 0.0, with_covariates.terms)
    others = tuple((each.fitted.account, chance) for each, chance in alternatives)
    return Diagnosis(prior, None, account.se_factor, account, others, observed, known)


def _draws(fitted: Fitted, observed: Observed, shifts: Shifts, count: int) -> list[Mixture]:
    return [Mixture.of(draw, observed.unit) for draw in bootstrap(fitted, observed, shifts, count)]


def _averaged(
    plausible: list[tuple[Ranked, float]], observed: Observed, coarse: Observed, null: float | None
) -> tuple[Mixture, list[Mixture]]:
    """The blend of the accounts' priors, and draws from each account in proportion to its probability."""
    fits, chances = [each.fitted for each, _ in plausible], np.array([chance for _, chance in plausible])
    mixtures = [final_mixture(fitted, observed, coarse, null, NO_SHIFTS) for fitted in fits]
    counts = np.diff(np.rint(DRAWS * chances.cumsum() / chances.sum()), prepend=0).astype(int)
    draws = [
        draw
        for fitted, count in zip(fits, counts, strict=True)
        for draw in _draws(fitted, coarse, NO_SHIFTS, count)
    ]
    return blend(mixtures, _log_shares(mixtures, chances, coarse, fits[0].account)), draws


def _top_posteriors(mixture: Mixture, coarse: Observed, account: Account) -> tuple[Floats, ...]:
    """The share of each cell among the tenth with the largest |z|, and what `Mixture.posteriors` gives."""
    cells = coarse.typical
    top = cells.take(abs(cells.z) >= cells.quantile(abs(cells.z), 0.9) * (1 - 1e-9))
    return top.rows / top.rows.sum(), *mixture.posteriors(top, account.se_factor)


def _plausible_accounts(ranking: list[Ranked], coarse: Observed) -> list[tuple[Ranked, float]]:
    """The best account and its alternatives. Each has the probability of all those that agree with it."""
    best, unit = ranking[0].fitted.account, coarse.unit
    # One prior cannot serve two sets of standard errors.
    ranking = [
        each for each in ranking if each is ranking[0] or each.fitted.account.se_factor == best.se_factor == 1
    ]
    groups: list[tuple[Ranked, Floats, Floats]] = []
    chances: list[float] = []
    for each, chance in zip(ranking, softmax([each.log_odds for each in ranking]), strict=True):
        if chance < _LEAST_PROBABILITY / 5 and groups:
            break
        shares, _, mean, sd = _top_posteriors(Mixture.of(each.fitted, unit), coarse, best)
        gaps = [shares @ ((mean - other) ** 2 / (sd * other_sd + 1e-4)) for _, other, other_sd in groups]
        if gaps and min(gaps) < _LEAST_DISAGREEMENT**2:
            chances[int(np.argmin(gaps))] += chance
        else:
            groups.append((each, mean, sd))
            chances.append(chance)
    first, *rest = [(each, float(chance)) for (each, _, _), chance in zip(groups, chances, strict=True)]
    rest = sorted((pair for pair in rest if pair[1] >= _LEAST_PROBABILITY), key=lambda pair: -pair[1])
    return [first, *rest[:_MOST_ALTERNATIVES]]


def _log_shares(mixtures: list[Mixture], chances: Floats, coarse: Observed, best: Account) -> Floats:
    """Shares of a blended prior under which the top rows' posteriors weigh the accounts by their chances.

    An account with a filter expects such rows to be rare, so it needs a larger share to count as much.
    """
    posteriors = (_top_posteriors(mixture, coarse, best) for mixture in mixtures)
    return np.log(chances) - [shares @ log_marginal for shares, log_marginal, _, _ in posteriors]


def _with_covariates(
    ranking: list[Ranked], observed: Observed, known: Known, levels: Mapping[str, dict[str, int] | None]
) -> CovariateFit:
    """Covariates can explain what looked like a filter, skew or a dependence on se, so those are retried."""
    observed = observed.unweighted()
    cells, best = observed.cells, ranking[0].fitted.account
    bases = [
        basis(name, codes, values, cells)
        for (name, codes), values in zip(levels.items(), cells.covariates, strict=True)
    ]
    plain = [
        each
        for each in ranking
        if each.fitted.account.shape in ("symmetric", "normal") and not any(each.fitted.account.powers)
    ]
    same_filter = [each for each in plain if type(each.fitted.account.filter) is type(best.filter)]
    complete = [each for each in plain if each.fitted.account.filter is None]
    centred = [each for each in complete if each.fitted.account.centre]
    # Skew about zero can absorb an offset that the nulls share, and here only a centre would move them.
    leader = next(
        each for each in ranking if each.fitted.account.shape != "skewed" or each.fitted.account.centre
    )
    fits = []
    for each in {id(each): each for each in [leader, *same_filter[:1], *complete[:1], *centred[:1]]}.values():
        found = fit_covariates(each.fitted.account, observed, bases, known.centre is None)
        fits.append((found.fitted.score - (each.fitted.score - each.log_odds), found))
    return max(fits, key=lambda pair: pair[0])[1]

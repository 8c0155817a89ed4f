"""The posterior of some rows of a table, be they exact or rough."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import softmax

from jaxposi.inference.fitting.likelihood import log_marginals
from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.inference.posteriors.totals import Total
from jaxposi.interfaces.adjustment.node_averages import Summaries, averaged
from jaxposi.interfaces.adjustment.passing import Passing
from jaxposi.interfaces.adjustment.rows import Rows
from jaxposi.model.affine import Affine
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array


@dataclasses.dataclass(frozen=True)
class Model:
    """The prior, the kind, what selects a row, and the effect that rows are measured from."""

    prior: Prior
    kind: str
    passing: Passing
    null: float

    def prior_of(self, rows: Rows) -> Prior:
        """The prior of each row's effect less the null."""
        if isinstance(self.prior, CovariatePrior):
            given = self.prior.given(rows.covariates)
            return Affine(given.prior, np.reshape(given.loc - self.null, (-1, 1)), given.scale[:, None])
        return Affine(self.prior, -self.null) if self.null and self.prior.family.is_proper else self.prior

    def posterior(self, rows: Rows) -> "RowsPosterior | None":
        """Of the rows that get one, which under the fixed kind are the selected. None if there are none."""
        rows = rows.take(self.passing.passes(rows)) if self.kind == "fixed" else rows
        if not len(rows.index):
            return None
        rule = self.passing.rule(rows) if self.kind == "fixed" else 0.0
        return RowsPosterior(rows, posterior(rows.b, rule, self.prior_of(rows), rows.se, kind=self.kind))


class RowsPosterior:
    """Gives a number for each row: a rough row's is the average over its nodes."""

    def __init__(self, rows: Rows, post: Posterior) -> None:
        self.rows, self.in_effects = rows, post
        self._post, self._unit, self._chances = post, 1.0, None
        if post.prior.units == "z":  # one se for all is the fastest case, and cannot overflow
            self._post, self._unit = dataclasses.replace(post, b=rows.b / rows.se, se=np.ones(())), rows.se
        if rows.log_share is not None:
            is_proper = post.prior.family.is_proper
            log_density = log_marginals(rows.b, post.prior, rows.se) + np.log(rows.se) if is_proper else 0.0
            self._chances = softmax(rows.log_share + log_density, axis=1)

    def _average(self, values: Array) -> Array:
        return values[:, 0] if self._chances is None else (self._chances * values).sum(1)

    def se(self) -> Array:
        return self._average(self.rows.se)

    def summaries(self, level: float) -> Summaries:
        post, unit = self._post, self._unit
        with ThreadPoolExecutor() as pool:  # mainly so that the three compile side by side
            interval, moments = pool.submit(post.interval, level), pool.submit(post.moments)
            lfsr, (mean, var), (lower, upper) = post.lfsr(), moments.result(), interval.result()
        each = Summaries(mean * unit, np.sqrt(var) * unit, lower * unit, upper * unit, lfsr)
        if self._chances is None:
            return Summaries._make(map(self._average, each))
        return averaged(each, post.lfdr(), self._chances, level)

    def lfsr(self) -> Array:
        return self._post.lfsr()[:, 0] if self._chances is None else self.summaries(0.95).lfsr

    def beyond(self, size: float) -> Array:
        return self._average(1 - self._post.cdf(size / self._unit) + self._post.cdf(-size / self._unit))

    def replication(self, ratio: float, rule: Rule) -> Array:
        return self._average(self._post.replication(self._post.se / ratio**0.5, rule))

    def total(self) -> Total:
        if self._chances is None:
            return self.in_effects.total()
        mean, sd = self.summaries(0.95)[:2]
        # The nodes' own total would count each row many times, but shows what the prior's draws do to it.
        likeliest = self._chances == self._chances.max(1, keepdims=True)
        return Total(np.nansum(mean), np.nansum(sd**2), self.in_effects.total(likeliest).changes)

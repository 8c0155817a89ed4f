"""The posterior of some rows of a table, be they exact or rough."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import softmax

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.likelihood import log_marginals
from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.interfaces.adjustment.rough_rows import Summaries, mixed_lfsr, mixed_summaries
from jaxposi.interfaces.adjustment.rows import Rows
from jaxposi.interfaces.adjustment.selection import Selection
from jaxposi.model.affine import Affine
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule


@dataclasses.dataclass(frozen=True)
class Model:
    """The prior, the kind, what selects a row, and the effect that rows are measured from."""

    prior: Prior
    kind: str
    selection: Selection
    null: float

    def prior_of(self, rows: Rows) -> Prior:
        """The prior of each row's effect less the null."""
        if isinstance(self.prior, CovariatePrior):
            given = self.prior.given(rows.covariates)
            return Affine(given.prior, np.reshape(given.loc - self.null, (-1, 1)), given.scale[:, None])
        return Affine(self.prior, -self.null) if self.null and self.prior.family.is_proper else self.prior

    def posterior(self, rows: Rows) -> "RowsPosterior | None":
        """Of the rows that get one, which under the fixed kind are the selected. None if there are none."""
        rows = rows.take(self.selection.passes(rows)) if self.kind == "fixed" else rows
        if not len(rows.positions):
            return None
        rule = self.selection.rule(rows) if self.kind == "fixed" else 0.0
        return RowsPosterior(rows, posterior(rows.b, rule, self.prior_of(rows), rows.se, kind=self.kind))


class RowsPosterior:
    """Gives a number for each row: a rough row's is the average over its nodes."""

    def __init__(self, rows: Rows, post: Posterior) -> None:
        self.rows, self.in_effects = rows, post
        self._post, self._chances = post, None
        self._unit: Floats | float = 1.0
        if post.prior.units == "z":  # one se for all is the fastest case, and cannot overflow
            self._post, self._unit = dataclasses.replace(post, b=rows.b / rows.se, se=np.ones(())), rows.se
        if rows.log_share is not None:
            is_proper = post.prior.family.is_proper
            log_density = log_marginals(rows.b, post.prior, rows.se) + np.log(rows.se) if is_proper else 0.0
            self._chances = softmax(rows.log_share + log_density, axis=1)

    def _average(self, values: Floats) -> Floats:
        return values[:, 0] if self._chances is None else (self._chances * values).sum(1)

    def se(self) -> Floats:
        return self._average(self.rows.se)

    def summaries(self, level: float) -> Summaries:
        post, unit = self._post, self._unit
        with ThreadPoolExecutor() as pool:  # so that the two compile side by side
            moments, (lower, upper) = pool.submit(post.moments), post.interval(level)
        mean, var = moments.result()
        each = Summaries(mean * unit, np.sqrt(var) * unit, lower * unit, upper * unit)
        if self._chances is None:
            return Summaries._make(map(self._average, each))
        return mixed_summaries(each, self._chances, level)

    def lfsr(self) -> Floats:
        if self._chances is None:
            return self._post.lfsr()[:, 0]
        return mixed_lfsr(self._post.mean(), self._post.lfsr(), self._post.lfdr(), self._chances)

    def beyond(self, size: float) -> Floats:
        return self._average(1 - self._post.cdf(size / self._unit) + self._post.cdf(-size / self._unit))

    def replication(self, ratio: float, rule: Rule) -> Floats:
        return self._average(self._post.replication(self._post.se / ratio**0.5, rule))

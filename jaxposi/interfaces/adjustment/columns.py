"""The columns that `adjust` adds to a batch of rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from jaxposi.inference.fitting.likelihood import log_marginals
from jaxposi.inference.frequentist.conditional import conditional_interval, conditional_mle
from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.interfaces.adjustment.node_averages import Summaries, averaged
from jaxposi.interfaces.adjustment.passing import Passing
from jaxposi.interfaces.adjustment.rows import Calibration, Rows
from jaxposi.interfaces.results.notes import NOTES, Note
from jaxposi.interfaces.results.source import Batch
from jaxposi.model.affine import Affine
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array

_POSTERIOR = ("post_mean", "post_sd", "post_lower", "post_upper", "lfsr")
_COMPARISON = ("cond_mle", "cond_lower", "cond_upper", "fcr_lower", "fcr_upper")
_LOCATIONS = ("post_mean", "post_lower", "post_upper", *_COMPARISON)


@dataclass(frozen=True)
class Adjustment:
    """Everything that was settled before the rows are adjusted.

    Attributes:
        prior: The prior.
        kind: The kind.
        calibration: How a batch becomes rows.
        passing: What selects a row.
        level: The intervals' level.
        fcr_width: The half width of the false-coverage intervals in standard errors, if comparing.
    """

    prior: Prior
    kind: str
    calibration: Calibration
    passing: Passing
    level: float
    fcr_width: float | None

    def fields(self) -> list[pa.Field]:
        numeric = ("estimate_used", "se_used", *_POSTERIOR, *(() if self.fcr_width is None else _COMPARISON))
        return [
            pa.field("selected", pa.bool_()),
            *(pa.field(name, pa.float64()) for name in numeric),
            pa.field("note", pa.string()),
        ]

    def apply(self, batch: Batch) -> dict[str, Array]:
        """The new columns by name, with NaN for no value and a code for the note."""
        columns = {field.name: np.full(len(batch.cells), np.nan) for field in self.fields()}
        columns["selected"], columns["note"] = np.zeros(len(batch.cells), bool), batch.estimates.note.copy()
        for rows in self.calibration.groups(batch):
            self._fill(columns, rows)
        if null := self.calibration.null:
            for name in set(_LOCATIONS) & set(columns):
                columns[name] += null
        columns["estimate_used"] = np.where(np.isnan(columns["se_used"]), np.nan, batch.estimates.b)
        return columns

    def _fill(self, columns: dict[str, Array], rows: Rows) -> None:
        passes = columns["selected"][rows.index] = self.passing.passes(rows)
        columns["se_used"][rows.index] = rows.se[:, 0]
        if self.kind == "fixed":
            columns["note"][rows.index[~passes]] = Note.NOT_SELECTED
        reported = rows.take(passes) if self.kind == "fixed" else rows
        if len(reported.index):
            results, columns["se_used"][reported.index] = self._posterior(reported)
            for name, values in zip(_POSTERIOR, results, strict=True):
                columns[name][reported.index] = values
            columns["note"][reported.index[np.isnan(results.mean)]] = Note.NO_POSTERIOR
        if self.fcr_width is not None and rows.log_share is None and passes.any():
            for name, values in zip(_COMPARISON, self._comparison(rows.take(passes)), strict=True):
                columns[name][rows.index[passes]] = values[:, 0]

    def _posterior(self, rows: Rows) -> tuple[Summaries, Array]:
        """The summaries, and the standard error: a rough row's is its posterior mean."""
        prior, rule = (
            prior_of(self.prior, rows, self.calibration.null),
            self.passing.rule(rows) if self.kind == "fixed" else 0.0,
        )
        b, se, unit = rows.b, rows.se, 1.0
        if prior.units == "z":  # one se for all is the fastest case, and cannot overflow
            b, se, unit = b / se, 1.0, se
        post = posterior(b, rule, prior, se, kind=self.kind)
        summaries = self._summaries(post, unit)
        if rows.log_share is None:
            return Summaries._make(values[:, 0] for values in summaries), rows.se[:, 0]
        log_density = log_marginals(b, prior, se) + np.log(se) if prior.family.is_proper else 0.0
        chances = softmax(rows.log_share + log_density, axis=1)
        return averaged(summaries, post.lfdr(), chances, self.level), (chances * rows.se).sum(1)

    def _summaries(self, post: Posterior, unit: Array) -> Summaries:
        with ThreadPoolExecutor() as pool:  # mainly so that the three compile side by side
            interval, moments = pool.submit(post.interval, self.level), pool.submit(post.moments)
            lfsr, (mean, var), (lower, upper) = post.lfsr(), moments.result(), interval.result()
        return Summaries(mean * unit, np.sqrt(var) * unit, lower * unit, upper * unit, lfsr)

    def _comparison(self, rows: Rows) -> tuple[Array, ...]:
        b, se, rule = rows.b, rows.se, self.passing.rule(rows)
        lower, upper = conditional_interval(b, rule, se, self.level)
        return conditional_mle(b, rule, se), lower, upper, b - self.fcr_width * se, b + self.fcr_width * se


def prior_of(prior: Prior, rows: Rows, null: float) -> Prior:
    """The prior of each row's effect less the null."""
    if isinstance(prior, CovariatePrior):
        given = prior.given(rows.covariates)
        return Affine(given.prior, np.reshape(given.loc - null, (-1, 1)), given.scale[:, None])
    return Affine(prior, -null) if null and prior.family.is_proper else prior


def as_arrow(columns: dict[str, Array]) -> list[pa.Array]:
    texts = pa.array([NOTES[note] for note in Note])
    return [
        texts.take(values) if name == "note" else pa.array(values, from_pandas=True)
        for name, values in columns.items()
    ]

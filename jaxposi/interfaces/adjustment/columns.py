"""The columns that `adjust` adds to a batch of rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jaxposi.inference.frequentist.conditional import conditional_interval, conditional_mle
from jaxposi.inference.posteriors.posterior import posterior
from jaxposi.interfaces.adjustment.selection import Selection
from jaxposi.interfaces.results.notes import NOTES, Note
from jaxposi.interfaces.results.source import Batch
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array

_POSTERIOR = ("post_mean", "post_sd", "post_lower", "post_upper", "lfsr")
_COMPARISON = ("cond_mle", "cond_lower", "cond_upper", "fcr_lower", "fcr_upper")


@dataclass(frozen=True)
class Adjustment:
    """Everything that was settled before the rows are adjusted.

    Attributes:
        prior: The prior.
        kind: The kind.
        selection: What selects a row.
        all_selected: Whether every row is known to have passed, whatever its rounded numbers say.
        level: The intervals' level.
        fcr_width: The half width of the false-coverage intervals in standard errors, if comparing.
    """

    prior: Prior
    kind: str
    selection: Selection
    all_selected: bool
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
        note = batch.estimates.note.copy()
        usable = np.flatnonzero(note == Note.NONE)
        b, se, column = batch.usable()
        strength, thresholds = self.selection.strength(b / se), self.selection.thresholds(column)
        passes = (strength >= thresholds) | self.all_selected
        columns = {field.name: np.full(len(note), np.nan) for field in self.fields()}
        columns["selected"] = np.zeros(len(note), bool)
        columns["selected"][usable] = passes
        columns["estimate_used"][usable], columns["se_used"][usable] = b, se
        if self.all_selected and (strength <= thresholds).any():
            thresholds = np.minimum(thresholds, strength)
        rule = self.selection.rule(thresholds[passes] if thresholds.ndim else thresholds)

        if self.kind == "random":
            rows, results = usable, self._posterior(b, se, 0.0)
        else:
            note[usable[~passes]] = Note.NOT_SELECTED
            rows, results = usable[passes], self._posterior(b[passes], se[passes], rule)
        for name, values in zip(_POSTERIOR, results, strict=True):
            columns[name][rows] = values
        note[rows[np.isnan(results[0])]] = Note.NO_POSTERIOR
        if self.fcr_width is not None:
            for name, values in zip(_COMPARISON, self._comparison(b[passes], se[passes], rule), strict=True):
                columns[name][usable[passes]] = values
        return {**columns, "note": note}

    def _posterior(self, b: Array, se: Array, rule: Rule | float) -> tuple[Array, ...]:
        unit: Array = 1.0
        if self.prior.units == "z":  # one se for all is the fastest case, and cannot overflow
            b, se, unit = b / se, 1.0, se
        if not len(b):
            return (b,) * len(_POSTERIOR)
        post = posterior(b, rule, self.prior, se, kind=self.kind)
        with ThreadPoolExecutor() as pool:  # mainly so that the three compile side by side
            interval, moments = pool.submit(post.interval, self.level), pool.submit(post.moments)
            lfsr, (mean, var), (lower, upper) = post.lfsr(), moments.result(), interval.result()
        return mean * unit, np.sqrt(var) * unit, lower * unit, upper * unit, lfsr

    def _comparison(self, b: Array, se: Array, rule: Rule) -> tuple[Array, ...]:
        if not len(b):
            return (b,) * len(_COMPARISON)
        lower, upper = conditional_interval(b, rule, se, self.level)
        return conditional_mle(b, rule, se), lower, upper, b - self.fcr_width * se, b + self.fcr_width * se


def as_arrow(columns: dict[str, Array]) -> list[pa.Array]:
    texts = pa.array([NOTES[note] for note in Note])
    return [
        texts.take(values) if name == "note" else pa.array(values, from_pandas=True)
        for name, values in columns.items()
    ]

"""The columns that `adjust` adds to a batch of rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jaxposi.inference.frequentist.conditional import conditional_interval, conditional_mle
from jaxposi.interfaces.adjustment.model import Model
from jaxposi.interfaces.adjustment.rows import Calibration, Rows
from jaxposi.interfaces.adjustment.svalues import SValues
from jaxposi.interfaces.inputs.notes import NOTES, Note
from jaxposi.interfaces.inputs.source import Batch
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array

_POSTERIOR = ("post_mean", "post_sd", "post_lower", "post_upper", "lfsr")
_COMPARISON = ("cond_mle", "cond_lower", "cond_upper", "fcr_lower", "fcr_upper")
_LOCATIONS = ("post_mean", "post_lower", "post_upper", *_COMPARISON)


@dataclass(frozen=True)
class Adjustment:
    """Everything that was settled before the rows are adjusted. What is None was not asked for.

    Attributes:
        model: The prior, the kind and what selects a row.
        calibration: How a batch becomes rows.
        level: The intervals' level.
        svalues: The s-value of each lfsr.
        beyond: The size that an effect may exceed.
        top_chances: Each row's chance of being among the largest, for the whole table.
        replication: How many times as large a new study is, and what it must pass.
        fcr_width: The half width of the false-coverage intervals in standard errors.
    """

    model: Model
    calibration: Calibration
    level: float
    svalues: SValues
    beyond: float | None
    top_chances: Array
    replication: tuple[float, Rule] | None
    fcr_width: float | None

    def fields(self) -> list[pa.Field]:
        asked = {"prob_beyond": self.beyond, "prob_top": self.top_chances, "prob_replicate": self.replication}
        numeric = ["estimate_used", "se_used", *_POSTERIOR, "svalue"]
        numeric += [name for name, setting in asked.items() if setting is not None]
        numeric += () if self.fcr_width is None else _COMPARISON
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
            self._fill(columns, rows._replace(index=rows.index - batch.start))
        if null := self.calibration.null:
            for name in columns.keys() & _LOCATIONS:
                columns[name] += null
        columns["estimate_used"] = np.where(np.isnan(columns["se_used"]), np.nan, batch.estimates.b)
        columns["svalue"] = self.svalues.of(columns["lfsr"])
        if (most := self.model.passing.most_svalue) is not None:
            columns["selected"] &= columns["svalue"] <= most
        if self.top_chances is not None:
            columns["prob_top"] = self.top_chances[batch.start : batch.start + len(batch.cells)]
        return columns

    def _fill(self, columns: dict[str, Array], rows: Rows) -> None:
        passes = columns["selected"][rows.index] = self.model.passing.passes(rows)
        columns["se_used"][rows.index] = rows.se[:, 0]
        if self.model.kind == "fixed":
            columns["note"][rows.index[~passes]] = Note.NOT_SELECTED
        if post := self.model.posterior(rows):
            results = dict(zip(_POSTERIOR, post.summaries(self.level), strict=True), se_used=post.se())
            if self.beyond is not None:
                results["prob_beyond"] = post.beyond(self.beyond)
            if self.replication:
                results["prob_replicate"] = post.replication(*self.replication)
            for name, values in results.items():
                columns[name][post.rows.index] = values
            columns["note"][post.rows.index[np.isnan(results["post_mean"])]] = Note.NO_POSTERIOR
        if self.fcr_width is not None and rows.log_share is None and passes.any():
            for name, values in zip(_COMPARISON, self._comparison(rows.take(passes)), strict=True):
                columns[name][rows.index[passes]] = values[:, 0]

    def _comparison(self, rows: Rows) -> tuple[Array, ...]:
        b, se, rule = rows.b, rows.se, self.model.passing.rule(rows)
        lower, upper = conditional_interval(b, rule, se, self.level)
        return conditional_mle(b, rule, se), lower, upper, b - self.fcr_width * se, b + self.fcr_width * se


def as_arrow(columns: dict[str, Array]) -> list[pa.Array]:
    texts = pa.array([NOTES[note] for note in Note])
    return [
        texts.take(values) if name == "note" else pa.array(values, from_pandas=True)
        for name, values in columns.items()
    ]

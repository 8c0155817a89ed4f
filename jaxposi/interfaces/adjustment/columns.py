"""The columns that `adjust` adds to a batch of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jaxposi.arrays import Bools, Floats
from jaxposi.inference.frequentist.conditional import conditional_interval, conditional_mle
from jaxposi.interfaces.adjustment.model import Model
from jaxposi.interfaces.adjustment.rough_rows import Summaries
from jaxposi.interfaces.adjustment.rows import Calibration, Rows, rows_at
from jaxposi.interfaces.adjustment.spool import Spool
from jaxposi.interfaces.adjustment.svalues import SValues
from jaxposi.interfaces.inputs.estimates import NOTES, Note
from jaxposi.interfaces.inputs.results_table import Batch
from jaxposi.model.rules import Rule

_COMPARISON = ("cond_mle", "cond_lower", "cond_upper", "fcr_lower", "fcr_upper")
_LOCATIONS = ("post_mean", "post_lower", "post_upper", *_COMPARISON)

NewColumns = dict[str, np.ndarray]
"""By name, with NaN for no value and a code for the note."""


@dataclass(frozen=True)
class Adjustment:
    """Everything that was settled before the rows are adjusted. What is None was not asked for.

    Attributes:
        model: The prior, the kind and what selects a row.
        calibration: How a batch becomes rows.
        level: The intervals' level.
        spool: Each row's lfsr, which `find_svalues` has left there.
        svalues: The s-value of each lfsr.
        beyond: The size that an effect may exceed.
        top_chances: Each row's chance of being among the largest, for the whole table.
        replication: How many times as large a new study is, and what it must pass.
        fcr_width: The half width of the false-coverage intervals in standard errors.
    """

    model: Model
    calibration: Calibration
    level: float
    spool: Spool
    svalues: SValues
    beyond: float | None
    top_chances: Floats | None
    replication: tuple[float, Rule] | None
    fcr_width: float | None

    def fields(self) -> list[pa.Field]:
        asked = {"prob_beyond": self.beyond, "prob_top": self.top_chances, "prob_replicate": self.replication}
        numeric = ["estimate_used", "se_used", *Summaries._fields, "lfsr", "svalue"]
        numeric += [name for name, setting in asked.items() if setting is not None]
        numeric += () if self.fcr_width is None else _COMPARISON
        return [
            pa.field("selected", pa.bool_()),
            *(pa.field(name, pa.float64()) for name in numeric),
            pa.field("note", pa.string()),
        ]

    def apply(self, batch: Batch) -> NewColumns:
        columns: NewColumns = {field.name: np.full(batch.size, np.nan) for field in self.fields()}
        columns["selected"], columns["note"] = np.zeros(batch.size, bool), batch.estimates.note.copy()
        for rows in self.calibration.rows_of(batch):
            self._fill(columns, rows._replace(positions=rows.positions - batch.start))
        if null := self.calibration.null:
            for name in columns.keys() & _LOCATIONS:
                columns[name] += null
        columns["estimate_used"] = np.where(np.isnan(columns["se_used"]), np.nan, batch.estimates.b)
        columns["lfsr"] = self.spool.lfsr(batch)
        columns["svalue"] = self.svalues.of(columns["lfsr"])
        if (most := self.model.selection.most_svalue) is not None:
            columns["selected"] &= columns["svalue"] <= most
        if self.top_chances is not None:
            columns["prob_top"] = self.top_chances[batch.start : batch.start + batch.size]
        return columns

    def as_exact(self, batch: Batch, columns: NewColumns, chosen: Bools) -> Rows:
        """Some rows that `apply` has adjusted. A rough one has the standard error that it was given."""
        index = np.flatnonzero(chosen)
        b, se = columns["estimate_used"][index, None] - self.calibration.null, columns["se_used"][index, None]
        return rows_at(self.calibration.with_thresholds(batch), index, b, se)

    def _fill(self, columns: NewColumns, rows: Rows) -> None:
        passes = columns["selected"][rows.positions] = self.model.selection.passes(rows)
        columns["se_used"][rows.positions] = rows.se[:, 0]
        if self.model.kind == "fixed":
            columns["note"][rows.positions[~passes]] = Note.NOT_SELECTED
        if post := self.model.posterior(rows):
            results = dict(post.summaries(self.level)._asdict(), se_used=post.se())
            if self.beyond is not None:
                results["prob_beyond"] = post.beyond(self.beyond)
            if self.replication:
                results["prob_replicate"] = post.replication(*self.replication)
            for name, values in results.items():
                columns[name][post.rows.positions] = values
            columns["note"][post.rows.positions[np.isnan(results["post_mean"])]] = Note.NO_POSTERIOR
        if self.fcr_width is not None and rows.log_share is None and passes.any():
            for name, values in zip(
                _COMPARISON, self._comparison(rows.take(passes), self.fcr_width), strict=True
            ):
                columns[name][rows.positions[passes]] = values[:, 0]

    def _comparison(self, rows: Rows, width: float) -> tuple[Floats, ...]:
        b, se, rule = rows.b, rows.se, self.model.selection.rule(rows)
        lower, upper = conditional_interval(b, rule, se, self.level)
        return conditional_mle(b, rule, se), lower, upper, b - width * se, b + width * se


def find_svalues(spool: Spool, calibration: Calibration, model: Model) -> SValues:
    """An s-value depends on the lfsr of every row, so those take a pass of their own."""

    def each_batch() -> Iterator[Floats]:
        for batch in spool.batches():
            lfsr = np.full(batch.size, np.nan)
            for post in filter(None, map(model.posterior, calibration.rows_of(batch))):
                lfsr[post.rows.positions - batch.start] = post.lfsr()
            spool.add_lfsr(lfsr)
            yield lfsr

    return SValues(each_batch())


def as_arrow(columns: NewColumns) -> list[pa.Array]:
    texts = pa.array([NOTES[note] for note in Note])
    return [
        texts.take(values) if name == "note" else pa.array(values, from_pandas=True)
        for name, values in columns.items()
    ]

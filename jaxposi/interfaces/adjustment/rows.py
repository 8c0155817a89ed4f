"""The usable rows of a batch, with their standard errors settled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxposi.arrays import Bools, Floats, Ints
from jaxposi.inference.fitting.rough import Ranges, UsualErrors
from jaxposi.interfaces.inputs.estimates import Note
from jaxposi.interfaces.inputs.results_table import Batch
from jaxposi.interfaces.inputs.rough import Rough
from jaxposi.model.covariates import Categories, Columns


class Rows(NamedTuple):
    """Rows that are all exact or all rough. `b` and `se` have a line for each, of one number or of nodes.

    Attributes:
        positions: Where they are in the table.
        b: The estimates, less the null.
        se: The standard errors.
        log_share: As in `Nodes`, for rough rows.
        thresholds: Their own, if a column holds any.
        covariates: Their covariates.
    """

    positions: Ints
    b: Floats
    se: Floats
    log_share: Floats | None
    thresholds: Floats | None
    covariates: Columns

    def take(self, chosen: Bools | Ints) -> "Rows":
        fields = (None if field is None else field[chosen] for field in self[:-1])
        return Rows._make([*fields, take_covariates(self.covariates, chosen)])


def rows_at(batch: Batch, index: Ints, b: Floats, se: Floats, log_share: Floats | None = None) -> Rows:
    """Some rows of a batch, with these numbers."""
    thresholds = None if batch.thresholds is None else batch.thresholds[index]
    return Rows(batch.start + index, b, se, log_share, thresholds, take_covariates(batch.covariates, index))


def joined_rows(parts: Sequence[Rows]) -> Rows:
    """For rows of one width."""

    def joined(columns: Sequence[Any]) -> Any:
        if not isinstance(columns[0], Categories):
            return None if columns[0] is None else np.concatenate(columns)
        starts = np.cumsum([0, *(len(column.levels) for column in columns)])
        codes = [column.codes + start for column, start in zip(columns, starts, strict=False)]
        return Categories([level for column in columns for level in column.levels], np.concatenate(codes))

    covariates = {name: joined([part.covariates[name] for part in parts]) for name in parts[0].covariates}
    return Rows._make([*map(joined, zip(*(part[:-1] for part in parts), strict=True)), covariates])


def take_covariates(covariates: Columns, chosen: Bools | Ints) -> Columns:
    return {
        name: column._replace(codes=column.codes[chosen])
        if isinstance(column, Categories)
        else column[chosen]
        for name, column in covariates.items()
    }


class RowSample:
    """A reservoir: up to `size` rows, drawn at random from all the exact rows that are added."""

    def __init__(self, size: int) -> None:
        self._size, self._keys, self._random = size, np.zeros(0), np.random.default_rng(0)
        self.rows: Rows | None = None
        self.seen = 0

    def add(self, rows: Rows) -> None:
        self.seen += len(rows.positions)
        self._keys = np.append(self._keys, self._random.random(len(rows.positions)))
        self.rows = rows if self.rows is None else joined_rows([self.rows, rows])
        if len(self._keys) > self._size:
            kept = np.sort(np.argpartition(self._keys, self._size)[: self._size])
            self.rows, self._keys = self.rows.take(kept), self._keys[kept]


def exact_rows(batch: Batch, se_factor: float, null: float = 0.0) -> Rows:
    index = np.flatnonzero(batch.estimates.note == Note.NONE)
    b, se = batch.estimates.b[index, None], batch.estimates.se[index, None]
    return rows_at(batch, index, b - null if null else b, se * se_factor)


def rough_ranges(batch: Batch, se_factor: float) -> Rough | None:
    """Of the rough rows that can be used, if there are any."""
    rough = batch.estimates.rough
    if rough is None or not (kept := batch.estimates.note[rough.rows] == Note.ROUGH).any():
        return None
    least_b, most_b, least_z, most_z = (end[kept] for end in rough.ranges)
    return Rough(rough.rows[kept], Ranges(least_b, most_b, least_z / se_factor, most_z / se_factor))


class Calibration(NamedTuple):
    """What the first pass settled about the rows.

    Attributes:
        inflation: What the user has the standard errors multiplied by.
        se_factor: What the fit has them multiplied by after that.
        usual_errors: Of the exact rows, after inflation.
        null: The effect that the rows are measured from.
        thresholds: One for each row of the table, if they are worked out and not read.
    """

    inflation: float
    se_factor: float
    usual_errors: UsualErrors
    null: float
    thresholds: Floats | None = None

    def with_thresholds(self, batch: Batch) -> Batch:
        return batch if self.thresholds is None else batch._replace(thresholds=self.thresholds[batch.start :])

    def rows_of(self, batch: Batch) -> list[Rows]:
        """The exact rows, and then the rough ones if there are any."""
        batch = self.with_thresholds(batch)
        exact = exact_rows(batch, self.inflation * self.se_factor, self.null)
        if not (rough := rough_ranges(batch, self.inflation)):
            return [exact]
        index, ranges = rough
        z, log_se, log_share = self.usual_errors.nodes(ranges)
        se = np.exp(log_se)
        return [exact, rows_at(batch, index, z * se - self.null, se * self.se_factor, log_share)]

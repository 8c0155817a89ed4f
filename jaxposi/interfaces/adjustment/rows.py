"""The usable rows of a batch, with their standard errors settled."""

from typing import NamedTuple

import numpy as np

from jaxposi.inference.fitting.rough import Ranges, UsualErrors
from jaxposi.interfaces.inputs.notes import Note
from jaxposi.interfaces.inputs.source import Batch
from jaxposi.model.covariates import Categories, Columns
from jaxposi.numerics.precision import Array


class Rows(NamedTuple):
    """Rows that are all exact or all rough. `b` and `se` have a line for each, of one number or of nodes.

    Attributes:
        index: Their positions in the table.
        b: The estimates, less the null.
        se: The standard errors.
        log_share: As in `Nodes`, for rough rows.
        thresholds: Their own, if a column holds any.
        covariates: Their covariates.
    """

    index: Array  # type: ignore[assignment]
    b: Array
    se: Array
    log_share: Array
    thresholds: Array
    covariates: Columns

    def take(self, chosen: Array) -> "Rows":
        fields = (None if field is None else field[chosen] for field in self[:-1])
        return Rows._make([*fields, take_covariates(self.covariates, chosen)])


def joined_rows(parts: list[Rows]) -> Rows:
    """For rows of one width."""

    def joined(columns: list[Array]) -> Array:
        if not isinstance(columns[0], Categories):
            return None if columns[0] is None else np.concatenate(columns)
        starts = np.cumsum([0, *(len(column.levels) for column in columns)])
        codes = [column.codes + start for column, start in zip(columns, starts, strict=False)]
        return Categories([level for column in columns for level in column.levels], np.concatenate(codes))

    covariates = {name: joined([part.covariates[name] for part in parts]) for name in parts[0].covariates}
    return Rows._make(
        [*(joined(list(fields)) for fields in zip(*(part[:-1] for part in parts), strict=True)), covariates]
    )


def take_covariates(covariates: Columns, chosen: Array) -> Columns:
    return {
        name: column._replace(codes=column.codes[chosen])
        if isinstance(column, Categories)
        else column[chosen]
        for name, column in covariates.items()
    }


def exact_rows(batch: Batch, widening: float, null: float = 0.0) -> Rows:
    """`widening` multiplies the standard errors."""
    index = np.flatnonzero(batch.estimates.note == Note.NONE)
    b, se = batch.estimates.b[index, None], batch.estimates.se[index, None]
    return Rows(batch.start + index, b - null if null else b, se * widening, None, *_beside(batch, index))


def rough_ranges(batch: Batch, widening: float) -> tuple[Array, Ranges] | None:
    """The positions of the rough rows and their ranges, if there are any."""
    rough = batch.estimates.rough
    if rough is None or not (kept := batch.estimates.note[rough.rows] == Note.ROUGH).any():
        return None
    ranges = Ranges(rough.least_b, rough.most_b, rough.least_z / widening, rough.most_z / widening)
    return rough.rows[kept], Ranges._make(column[kept] for column in ranges)


def _beside(batch: Batch, index: Array) -> tuple[Array, Columns]:
    return None if batch.thresholds is None else batch.thresholds[index], take_covariates(
        batch.covariates, index
    )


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
    thresholds: Array = None

    def groups(self, batch: Batch) -> list[Rows]:
        """The exact rows, and then the rough ones if there are any."""
        if self.thresholds is not None:
            batch = batch._replace(thresholds=self.thresholds[batch.start :])
        groups = [exact_rows(batch, self.inflation * self.se_factor, self.null)]
        if found := rough_ranges(batch, self.inflation):
            index, nodes = found[0], self.usual_errors.nodes(found[1])
            se = np.exp(nodes.log_se)
            groups.append(
                Rows(
                    batch.start + index,
                    nodes.z * se - self.null,
                    se * self.se_factor,
                    nodes.log_share,
                    *_beside(batch, index),
                )
            )
        return groups

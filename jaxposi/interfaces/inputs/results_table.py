"""Passes over a results table, one batch at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.covariates import Covariate, read_covariates, read_labels
from jaxposi.interfaces.inputs.estimates import EstimateReader, Estimates, Note
from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.numbers import numbers
from jaxposi.interfaces.tables.table import Table, ahead
from jaxposi.model.covariates import Categories, Columns

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class Batch(NamedTuple):
    """Some rows, from the `start`th on. They have thresholds and groups if columns hold those."""

    start: int
    cells: pa.RecordBatch
    estimates: Estimates
    thresholds: Floats | None
    covariates: Columns
    groups: Categories | None

    @property
    def size(self) -> int:
        return len(self.estimates.note)


class ResultsTable:
    """A results table, with the columns settled.

    Args:
        table: The table.
        named: The columns that the user named, by role.
        df: The degrees of freedom that the user gave, if any.
        thresholds: The position of a column that holds each row's threshold, if any.
        covariates: The columns that the prior depends on.
        groups: The position of a column that holds each row's group, if any.
    """

    def __init__(
        self,
        table: Table,
        named: dict[str, str],
        df: float | None,
        thresholds: int | None,
        covariates: Sequence[Covariate] = (),
        groups: int | None = None,
    ) -> None:
        sample = next(table.batches(), None)
        if sample is None:
            raise ValueError("the table has a header but no rows")
        self.table = table
        self.reader = EstimateReader(table, sample, named, df)
        self.thresholds, self._groups = thresholds, groups
        self._covariates = [each.settled(sample, self.reader.fields.decimal_mark) for each in covariates]

    def scan(self, task: str, *, all_columns: bool = False) -> Iterator[Batch]:
        """One pass, with a progress bar on a terminal."""
        with tqdm(desc=task, total=1.0, disable=None, leave=False, delay=0.5, bar_format=_BAR) as bar:
            yield from ahead(self._batches(all_columns, bar))

    def _batches(self, all_columns: bool, bar: tqdm) -> Iterator[Batch]:
        needed = {0, self.thresholds or 0, self._groups or 0}
        needed |= {column.position for column in self.reader.fields.columns}
        needed |= {covariate.position for covariate in self._covariates}
        positions = range(len(self.table.schema)) if all_columns else sorted(needed)
        start, earlier = 0, 0.0
        for cells in self.table.batches(positions, lambda share: bar.update(share - bar.n)):
            columns = dict(zip(positions, cells.columns, strict=True))
            estimates = self.reader.read(columns)
            b = np.where(np.isfinite(estimates.b), self.reader.as_printed(estimates.b), 0)
            if ends_in_total(columns[0]) and np.isclose(b[-1], earlier + b[:-1].sum(), rtol=1e-3):
                estimates.note[-1] = Note.TOTALS
            earlier += b.sum()
            thresholds = None
            if self.thresholds is not None:
                name = self.table.columns[self.thresholds]
                thresholds = numbers(columns[self.thresholds], name, self.reader.fields.decimal_mark)
                has_numbers = (estimates.note == Note.NONE) | (estimates.note == Note.ROUGH)
                estimates.note[np.isnan(thresholds) & has_numbers] = Note.NO_THRESHOLD
            covariates = read_covariates(self._covariates, columns, self.reader.fields.decimal_mark)
            groups = None if self._groups is None else read_labels(columns[self._groups])
            yield Batch(start, cells, estimates, thresholds, covariates, groups)
            start += len(cells)

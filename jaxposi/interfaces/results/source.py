"""Passes over a results table, one batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from jaxposi.interfaces.results.estimates import EstimateReader, Estimates
from jaxposi.interfaces.results.notes import Note
from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.numbers import Floats, numbers
from jaxposi.interfaces.tables.pipeline import ahead
from jaxposi.interfaces.tables.table import Table

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class Batch(NamedTuple):
    """Some rows: their cells, their estimates, and their thresholds if a column holds those."""

    cells: pa.RecordBatch
    estimates: Estimates
    thresholds: Floats | None

    def usable(self) -> tuple[Floats, Floats, Floats | None]:
        """The estimate, standard error and threshold of each row that can be used."""
        b, se, _, note, _ = self.estimates
        rows = note == Note.NONE
        return b[rows], se[rows], None if self.thresholds is None else self.thresholds[rows]


class Source:
    """A results table, with the columns settled.

    Args:
        table: The table.
        named: The columns that the user named, by role.
        df: The degrees of freedom that the user gave, if any.
        thresholds: The position of a column that holds each row's threshold, if any.
    """

    def __init__(self, table: Table, named: dict[str, str], df: float | None, thresholds: int | None) -> None:
        sample = next(table.batches(), None)
        if sample is None:
            raise ValueError("the table has a header but no rows")
        self.table = table
        self.reader = EstimateReader(table, sample, named, df)
        self._thresholds = thresholds

    def scan(self, task: str, *, all_columns: bool = False) -> Iterator[Batch]:
        """One pass, with a progress bar on a terminal."""
        with tqdm(desc=task, total=1.0, disable=None, leave=False, delay=0.5, bar_format=_BAR) as bar:
            yield from ahead(self._batches(all_columns, bar))

    def _batches(self, all_columns: bool, bar: tqdm) -> Iterator[Batch]:
        needed = {0, *self.reader.fields.position.values(), self._thresholds or 0}
        positions = range(len(self.table.schema)) if all_columns else sorted(needed)
        earlier = 0.0
        for cells in self.table.batches(positions, lambda share: bar.update(share - bar.n)):
            columns = dict(zip(positions, cells.columns, strict=True))
            estimates = self.reader.read(columns)
            b = np.where(np.isfinite(estimates.b), self.reader.as_printed(estimates.b), 0)
            if ends_in_total(columns[0]) and np.isclose(b[-1], earlier + b[:-1].sum(), rtol=1e-3):
                estimates.note[-1] = Note.TOTALS
            earlier += b.sum()
            thresholds = None
            if self._thresholds is not None:
                name = self.table.columns[self._thresholds]
                thresholds = numbers(columns[self._thresholds], name, self.reader.fields.decimal_mark)
                estimates.note[np.isnan(thresholds) & (estimates.note == 0)] = Note.NO_THRESHOLD
            yield Batch(cells, estimates, thresholds)

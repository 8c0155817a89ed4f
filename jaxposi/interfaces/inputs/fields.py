"""The numbers in a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.columns import Column
from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.numbers import logarithms, numbers

Values = Mapping[int, Floats]
"""Numbers by their column's position. P-values are natural logarithms, however they were printed."""


@dataclass(frozen=True)
class Fields:
    """Some columns of numbers.

    Attributes:
        columns: The columns.
        decimal_mark: The point or the comma, if the cells show which.
        source: The form of column that gives the standard error, once that is settled. It stays None
            if the table has only a test statistic, which then stands for the estimate.
    """

    columns: Sequence[Column]
    decimal_mark: str | None
    source: str | None = None

    @property
    def position(self) -> dict[str, int]:
        return {column.role: column.position for column in self.columns}

    def values(self, cells: Mapping[int, pa.Array]) -> dict[int, Floats]:
        """`cells` holds, by position, at least these columns."""
        has_total = 0 in cells and ends_in_total(cells[0])
        return {
            c.position: self.read(cells[c.position], c, has_total) for c in self.columns if c.role != "test"
        }

    def read(self, cells: pa.Array, column: Column, has_total: bool = False) -> Floats:
        """`has_total` says that the last row may be a sum, in which p can be above 1."""
        if column.role == "log10p":  # tools differ on its sign
            return -abs(numbers(cells, column.name, self.decimal_mark)) * np.log(10)
        if column.role != "p":
            return numbers(cells, column.name, self.decimal_mark)
        log_p = logarithms(cells, column.name, self.decimal_mark)
        if has_total and log_p[-1] > 0:
            log_p[-1] = np.nan
        if (above := np.flatnonzero(log_p > 0)).size:
            raise ValueError(
                f"column {column.name!r} holds {cells[above[0]].as_py()}, but a p-value is at most 1; "
                "if these are -log10 p, call the column LOG10P, or else set it aside by naming --se"
            )
        return log_p

"""The numbers in the columns that were chosen."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxposi.interfaces.results.columns import choose_columns
from jaxposi.interfaces.results.dialects import VARIANT_TESTS
from jaxposi.interfaces.tables.numbers import Floats, find_decimal_mark, logarithms, numbers

Values = Mapping[str, Floats]
"""A batch's numbers by role, with the related roles merged into `effect`, `statistic` and `log_p`."""

_MERGED = {"estimate": "effect", "ratio": "effect", "z": "statistic", "t": "statistic"}


class Fields:
    """The columns that play a role, chosen from the table's first rows.

    Attributes:
        position: Where the column of each role is.
        name: What it is called.
        source: The first role among those that give the standard error, or None if the table has
            only a test statistic, which then stands for the estimate.
        decimal_mark: The point or the comma, if the cells show which.
    """

    def __init__(self, sample: pa.RecordBatch, named: Mapping[str, str], *, needs_df: bool) -> None:
        self.position, self.source = choose_columns(sample, named)
        self.name = {role: sample.schema.names[position].strip() for role, position in self.position.items()}
        cells = {role: sample.column(position) for role, position in self.position.items()}
        self.decimal_mark = find_decimal_mark([column[:2000] for column in cells.values()])
        tests = _labels(cells["test"]).unique().to_pylist() if "test" in cells else []
        self._test = next((test for test in VARIANT_TESTS if test in tests), None)
        if self._test is None:
            self.position.pop("test", None)
        if not needs_df:
            self.position.pop("df", None)
        if "se" in named and "p" not in named and "p" in cells and (self._numbers(cells["p"], "p") > 1).any():
            del self.position["p"]  # the user has said what matters, and this is some other p

    def values(self, columns: Mapping[int, pa.Array]) -> Values:
        """`columns` holds, by position, at least the columns in `self.position`."""
        cells = {role: columns[position] for role, position in self.position.items()}
        values = {
            _MERGED.get(role, role): self._numbers(column, role)
            for role, column in cells.items()
            if role not in ("test", "p")
        }
        if "p" in cells:
            values["log_p"] = self.log_p(cells["p"])
        elif "log10p" in values:  # tools differ on its sign
            values["log_p"] = -abs(values["log10p"]) * np.log(10)
        return values

    def log_p(self, cells: pa.Array) -> Floats:
        log_p = logarithms(cells, self.name["p"], self.decimal_mark)
        if (above := np.flatnonzero(log_p > 0)).size:
            raise ValueError(
                f"column {self.name['p']!r} holds {cells[above[0]].as_py()}, but a p-value is at "
                "most 1; if these are -log10 p, call the column LOG10P"
            )
        return log_p

    def is_covariate(self, columns: Mapping[int, pa.Array]) -> NDArray[np.bool_]:
        if self._test is None:
            return np.array(False)
        labels = _labels(columns[self.position["test"]])
        return pc.not_equal(labels, self._test).to_numpy(zero_copy_only=False)

    def _numbers(self, column: pa.Array, role: str) -> Floats:
        return numbers(column, self.name[role], self.decimal_mark)


def _labels(column: pa.Array) -> pa.Array:
    return pc.ascii_upper(pc.ascii_trim_whitespace(column.cast(pa.string()).fill_null("")))

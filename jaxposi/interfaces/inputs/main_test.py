"""Telling the rows of a variant's own test from those of covariates, interactions and joint tests."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.arrays import Bools
from jaxposi.inference.text_table import listed
from jaxposi.interfaces.inputs.columns import Column, with_companions
from jaxposi.interfaces.inputs.dialects import MAIN_TESTS, TEST_COLUMNS


class MainTest(NamedTuple):
    """The column that names each row's test, and a pattern of the names that are wanted."""

    column: Column
    pattern: str

    def rows(self, columns: Mapping[int, pa.Array]) -> Bools:
        labels = columns[self.column.position].cast(pa.string())
        wanted = [label for label in labels.unique().to_pylist() if re.fullmatch(self.pattern, _plain(label))]
        return pc.is_in(labels, pa.array(wanted, pa.string())).to_numpy(zero_copy_only=False)


def find_main_test(sample: pa.RecordBatch) -> MainTest | None:
    """None if every row is a candidate."""
    position = next(with_companions(sample.schema.names, (*TEST_COLUMNS, ("TEST",))), None)
    if position is None:
        return None
    column = Column(position, sample.schema.names[position].strip(), "test", 0)
    labels = sorted({*map(_plain, sample.column(position).cast(pa.string()).unique().to_pylist())} - {""})
    for pattern in MAIN_TESTS:
        if any(map(re.compile(pattern).fullmatch, labels)):
            return MainTest(column, pattern)
    # Other tables may name their experiments here. One test alone is the user's own choice of rows.
    if len(labels) > 1 and position in with_companions(sample.schema.names, TEST_COLUMNS):
        raise ValueError(
            f"cannot tell which of the tests {listed(labels)} in column "
            f"{column.name!r} is the variant's own; keep the rows of just one"
        )
    return None


def _plain(label: str | None) -> str:
    return unicodedata.normalize("NFKC", label or "").strip(" .").upper()

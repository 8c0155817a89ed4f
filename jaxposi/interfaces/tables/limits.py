"""The largest input that is read. The limits keep a damaged or crafted file from exhausting the memory."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

LINE = 8_000_000
"""Characters in a line of text, or bytes of XML in a row of a workbook."""
CELL = 1_000_000
"""Bytes in a cell."""
COLUMNS = 100_000
WORKBOOK_TEXT = 400_000_000
"""Bytes in all the cells of a sheet."""


class TooLarge(ValueError):
    def __init__(self, what: str, limit: int, unit: str) -> None:
        super().__init__(f"{what} is over the limit of {limit:,} {unit}")


def check_cells(columns: Sequence[pa.Array], names: Sequence[str]) -> None:
    for column, name in zip(columns, names, strict=True):
        if column.nbytes > CELL and pc.max(pc.binary_length(column)).as_py() > CELL:
            raise TooLarge(f"a cell in column {name!r}", CELL, "bytes")

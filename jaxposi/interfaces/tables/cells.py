"""Cells as text."""

import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.interfaces.tables.names import plain_name

LARGEST_EXACT = 1e15
"""Beyond this a spreadsheet drops digits of a whole number."""

_TOTALS = ("total", "totals", "grandtotal", "sum")


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def contains_any(text: pa.Array, characters: str) -> bool:
    """Whether some cell may hold one of these ASCII characters. Far quicker than a search by cell."""
    data = text.buffers()[2]
    content = data.to_pybytes() if data else b""
    return any(character.encode() in content for character in characters)


def drop_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drops rows of bare separators, which spreadsheets leave between and below the data."""
    blank = None
    for column in batch.columns:
        if not is_text(column):
            return batch
        empty = pc.equal(pc.ascii_trim_whitespace(column), "").fill_null(False)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return batch
    return batch.filter(pc.invert(blank))


def ends_in_total(labels: pa.Array | pa.ChunkedArray) -> bool:
    return is_text(labels) and plain_name(labels[-1].as_py() or "") in _TOTALS


def as_text(value: Any) -> str:
    """A value of a workbook, as its user would type it."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < LARGEST_EXACT:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)

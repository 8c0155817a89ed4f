"""Writing an Excel workbook."""

import math
import tempfile
import traceback
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from jaxposi.interfaces.tables.cells import LARGEST_EXACT, as_text

MAX_ROWS = 2**20 - 1
_MAX_COLUMNS = 2**14
_MAX_CHARACTERS = 2**15 - 1


def write_workbook(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with tempfile.TemporaryDirectory(prefix="jaxposi-") as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(file, options) as book:
                _fill(book.add_worksheet(), schema, batches)
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # lets the unfinished archive close now
            raise error.args[0] from None


def _fill(sheet: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(schema.names):
        sheet.write_string(0, column, name)
    row = 0
    for batch in batches:
        check_workbook_size(row + len(batch), len(schema))
        for values in zip(*map(_values, batch.columns), strict=True):
            row += 1
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value)


def _values(column: pa.Array) -> list[Any]:
    """Python's own times stop at microseconds, so finer ones are taken as text."""
    is_finer = (
        getattr(column.type, "unit", None) == "ns"
        and (column.cast(pa.int64()).drop_null().to_numpy() % 1000).any()
    )
    return (column.cast(pa.string()) if is_finer else column).to_pylist()


def check_workbook_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > _MAX_COLUMNS:
        raise ValueError(
            f"a workbook holds at most {MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns; write CSV or Parquet"
        )


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    """Writes by type, so that no text becomes a formula or a link."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, float) and math.isfinite(value):
        sheet.write_number(row, column, value)
    elif (number := _lossless_number(text := as_text(value))) is not None:
        sheet.write_number(row, column, number)
    elif len(text) > _MAX_CHARACTERS:
        raise ValueError(f"a cell in row {row} is too long for a workbook; write CSV or Parquet")
    elif text:
        sheet.write_string(row, column, text)


def _lossless_number(text: str) -> float | None:
    """The number that reads back as this very text: there is one for `0.25`, but none for `007`."""
    try:
        number = float(text)
    except ValueError:
        return None
    stored = float(f"{number:.16g}")
    return number if abs(number) < LARGEST_EXACT and as_text(stored) == text else None

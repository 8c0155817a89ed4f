"""Excel workbooks, in and out."""

import datetime
import math
import tempfile
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import openpyxl
import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from jaxposi.interfaces.tables.header import HEAD_ROWS, find_header, header_score
from jaxposi.interfaces.tables.table import Table, text_schema

MAX_ROWS = 2**20 - 1
_MAX_COLUMNS = 2**14
_MAX_CHARACTERS = 2**15 - 1
_LARGEST_EXACT = 1e15


def read_workbook(path: Path, expected: Collection[str], sheet: str | None) -> Table:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which are not read
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows = _rows(_choose_sheet(book, expected, sheet))
            head = list(islice(rows, HEAD_ROWS))
            position = find_header(head, expected)
            pieces = [_columns(head[position:])]
            while more := list(islice(rows, 2**14)):
                pieces.append(_columns(more))
        except (BadZipFile, KeyError, ParseError):
            raise ValueError("it is a zip archive or a damaged workbook, not an xlsx file") from None
    cells = pa.concat_tables(pieces, promote_options="default")
    columns = [column.fill_null("").combine_chunks() for column in cells.columns]
    columns = [column for column in columns if column.unique().to_pylist() != [""]]
    schema = text_schema([column[0].as_py() for column in columns])
    batch = pa.record_batch([column[1:] for column in columns], schema=schema)
    return Table(schema, lambda positions: iter([(batch.select(list(positions)), 1.0)]))


def _choose_sheet(book: openpyxl.Workbook, expected: Collection[str], name: str | None) -> Any:
    scores = {}
    for sheet in book.worksheets:
        if name in (None, sheet.title) and (head := list(islice(_rows(sheet), HEAD_ROWS))):
            known, words = header_score(head[find_header(head, expected)], expected)
            scores[sheet.title] = (min(known, 2), words > 1)
    if not scores:
        missing = f"it has no sheet {name!r} with data; its sheets are {', '.join(book.sheetnames)}"
        raise ValueError(missing if name else "it is empty")
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise ValueError(f"several sheets could hold the table ({', '.join(best)}); choose one with --sheet")
    return book[best[0]]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some exporters state a size that cuts the data short
    rows = ([_text(value) for value in row] for row in sheet.iter_rows(values_only=True))
    return (row for row in rows if any(map(str.strip, row)))


def _columns(rows: Sequence[Sequence[str]]) -> pa.Table:
    columns = zip_longest(*rows, fillvalue="")
    return pa.table({str(position): pa.array(cells, pa.string()) for position, cells in enumerate(columns)})


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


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
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            row += 1
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value)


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
    elif (number := _lossless_number(text := _text(value))) is not None:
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
    return number if abs(number) < _LARGEST_EXACT and _text(stored) == text else None

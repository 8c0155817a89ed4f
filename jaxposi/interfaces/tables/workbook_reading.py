"""Reading an Excel workbook."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import openpyxl
import pyarrow as pa

from jaxposi.interfaces.tables.cells import as_text
from jaxposi.interfaces.tables.header import HEAD_ROWS, find_header, header_score
from jaxposi.interfaces.tables.table import Table, text_schema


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
    rows = ([as_text(value) for value in row] for row in sheet.iter_rows(values_only=True))
    return (row for row in rows if any(map(str.strip, row)))


def _columns(rows: Sequence[Sequence[str]]) -> pa.Table:
    columns = zip_longest(*rows, fillvalue="")
    return pa.table({str(position): pa.array(cells, pa.string()) for position, cells in enumerate(columns)})

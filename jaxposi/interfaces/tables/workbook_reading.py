"""Reading an Excel workbook."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.interfaces.tables import limits
from jaxposi.interfaces.tables.cells import as_text
from jaxposi.interfaces.tables.names import HEAD_ROWS, find_header, header_score
from jaxposi.interfaces.tables.table import Table, text_schema

_ADVICE = "save it again as an Excel workbook (not Strict Open XML) or as CSV"
# What a cell takes beside its text, so that empty cells count toward the limit too.
_CELL_BYTES = 8


def read_workbook(path: Path, expected: Collection[str], sheet: str | None) -> Table:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which are not read
        with _as_damage():
            _check_parts(ZipFile(file))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        rows = _rows(_choose_sheet(book, expected, sheet))
        head = list(islice(rows, HEAD_ROWS))
        pieces = [_columns(head[find_header(head, expected) :])]
        while more := list(islice(rows, 2**11)):
            pieces.append(_columns(more))
    cells = pa.concat_tables(pieces, promote_options="default")
    columns = [column.fill_null("") for column in cells.columns]
    columns = [column for column in columns if pc.max(pc.binary_length(column)).as_py()]
    schema = text_schema([column[0].as_py() for column in columns])
    limits.check_cells(columns, schema.names)
    return Table.in_memory(pa.table([column[1:] for column in columns], schema=schema))


@contextmanager
def _as_damage() -> Iterator[None]:
    """openpyxl has no error class of its own: XML that it does not expect raises anything."""
    try:
        yield
    except limits.TooLarge:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(
            f"it is a zip archive, a damaged workbook or one that openpyxl cannot open ({cause}); {_ADVICE}"
        ) from error


def _check_parts(archive: ZipFile) -> None:
    """openpyxl holds a whole row, and all the shared strings, before it hands over any cell."""
    for part in archive.infolist():
        is_sheet = PurePosixPath(part.filename).parent.name == "worksheets"
        if not is_sheet and "sharedstrings" not in part.filename.lower():
            continue
        if not is_sheet and part.file_size > limits.WORKBOOK_TEXT:
            raise limits.TooLarge("its unpacked text", limits.WORKBOOK_TEXT, "bytes")
        with archive.open(part) as xml:
            while len(piece := xml.read(limits.LINE)) == limits.LINE:
                if (b"row" if is_sheet else b"si>") not in piece:
                    raise limits.TooLarge("a row or a cell", limits.LINE, "bytes")


def _choose_sheet(book: openpyxl.Workbook, expected: Collection[str], name: str | None) -> Any:
    scores = {}
    for sheet in book.worksheets:
        if name in (None, sheet.title) and (head := list(islice(_rows(sheet), HEAD_ROWS))):
            known, words = header_score(head[find_header(head, expected)], expected)
            scores[sheet.title] = (min(known, 2), words > 1)
    if not scores:
        nothing = "openpyxl finds no cells in it"
        missing = f"it has no sheet {name!r} with data; its sheets are {', '.join(book.sheetnames)}"
        raise ValueError(missing if name and book.sheetnames else f"{nothing}; if it has some, {_ADVICE}")
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise ValueError(f"several sheets could hold the table ({', '.join(best)}); choose one with --sheet")
    return book[best[0]]


def _rows(sheet: Any) -> Iterator[list[str]]:
    size = 0
    with _as_damage():
        sheet.reset_dimensions()  # some exporters state a size that cuts the data short
        for values in sheet.iter_rows(values_only=True):
            row = [as_text(value) for value in values]
            size += sum(len(cell.encode()) for cell in row if cell) + _CELL_BYTES * len(row)
            if size > limits.WORKBOOK_TEXT:
                raise limits.TooLarge("its unpacked text", limits.WORKBOOK_TEXT, "bytes")
            if any(map(str.strip, row)):
                yield row


def _columns(rows: Sequence[Sequence[str]]) -> pa.Table:
    columns = zip_longest(*rows, fillvalue="")
    return pa.table({str(position): pa.array(cells, pa.string()) for position, cells in enumerate(columns)})

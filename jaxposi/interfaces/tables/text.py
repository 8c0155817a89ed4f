"""Reading delimited and space-aligned text, plain or compressed."""

import io
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from jaxposi.interfaces.tables.cells import contains_any
from jaxposi.interfaces.tables.header import HEAD_ROWS
from jaxposi.interfaces.tables.layout import SPACES, Layout, find_layout, split_rows
from jaxposi.interfaces.tables.table import Table, text_schema

_UNUSED_SEPARATOR = "\x1f"
_NOT_UTF8 = "it is not UTF-8 text, Parquet or xlsx; save it as one of those (in Excel, 'CSV UTF-8')"


def read_text(path: Path, compression: str | None, expected: Collection[str]) -> Table:
    try:
        stream = pa.input_stream(pa.OSFile(os.fsencode(path)), compression)
        with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
            head = list(islice(text, HEAD_ROWS))
            while head and head[-1].startswith("##"):  # VCF-style preambles can be long
                if not (more := list(islice(text, HEAD_ROWS))):
                    break
                head += more
    except UnicodeDecodeError:
        raise ValueError(_NOT_UTF8) from None
    layout = find_layout(head, expected)
    block_size = max(2**20, 8 * max(map(len, head)))

    def scan(positions: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
        with pa.OSFile(os.fsencode(path)) as file:
            size, stream = file.size(), pa.input_stream(file, compression)
            read = _aligned_columns if layout.separator == SPACES else _delimited_columns
            for columns in read(stream, layout, positions, block_size):
                yield pa.record_batch(columns, [layout.names[i] for i in positions]), file.tell() / size

    return Table(text_schema(layout.names), scan)


def _wrong_width(line: str, width: int) -> ValueError:
    return ValueError(f"a row does not have the header's {width} fields: {line.strip()[:200]!r}")


def _arrow_batches(
    stream: pa.NativeFile, layout: Layout, positions: Sequence[int], block_size: int, *, whole_lines: bool
) -> Iterator[pa.RecordBatch]:
    keys = [str(position) for position in range(1 if whole_lines else len(layout.names))]
    ragged: list[str] = []

    def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(layout.separator, "").strip():
            return "skip"
        ragged.append(row.text)
        return "error"

    try:
        yield from arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=False, block_size=block_size, skip_rows=layout.lines_above_data, column_names=keys
            ),
            arrow_csv.ParseOptions(
                delimiter=_UNUSED_SEPARATOR if whole_lines else layout.separator,
                quote_char=False if whole_lines else '"',
                newlines_in_values=not whole_lines,
                invalid_row_handler=on_ragged_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[i] for i in positions]
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise _wrong_width(ragged[0], len(layout.names)) from None
        if "UTF8" in str(error):
            raise ValueError(_NOT_UTF8) from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):  # a header and no rows
            raise


def _delimited_columns(
    stream: pa.NativeFile, layout: Layout, positions: Sequence[int], block_size: int
) -> Iterator[list[pa.Array]]:
    for batch in _arrow_batches(stream, layout, positions, block_size, whole_lines=False):
        # Arrow reads a quote that is never closed as one cell that swallows the rest of the file.
        last = batch.columns[-1][-1].as_py() if len(batch) else ""
        if last.endswith(("\n", "\r")) and last.count(layout.separator) >= len(layout.names) - 1 > 0:
            raise ValueError(f"a quotation mark is opened and never closed, before {last[:60]!r}")
        yield batch.columns


def _aligned_columns(
    stream: pa.NativeFile, layout: Layout, positions: Sequence[int], block_size: int
) -> Iterator[list[pa.Array]]:
    """Splits at runs of spaces, which no CSV reader does."""
    width = len(layout.names)
    for batch in _arrow_batches(stream, layout, [0], block_size, whole_lines=True):
        lines = pc.ascii_trim_whitespace(batch.column(0))
        lines = lines.filter(pc.not_equal(lines, ""))
        if contains_any(lines, '"'):
            rows = pa.array([row for row, _ in split_rows(lines.to_pylist(), SPACES)], pa.list_(pa.string()))
        else:
            rows = pc.ascii_split_whitespace(lines)
        ragged = np.flatnonzero(pc.list_value_length(rows).to_numpy() != width)
        if ragged.size:
            raise _wrong_width(lines[ragged[0]].as_py(), width)
        cells = rows.flatten()
        yield [cells.take(np.arange(position, len(cells), width)) for position in positions]

"""Reading delimited and space-aligned text, plain or compressed."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from jaxposi.interfaces.tables.blocks import Block, TextFile
from jaxposi.interfaces.tables.layout import Layout, find_layout, plain_spaces
from jaxposi.interfaces.tables.limits import check_cells
from jaxposi.interfaces.tables.quoting import SPACES, Splitter, wrong_width
from jaxposi.interfaces.tables.table import Table, ahead, text_schema


def read_text(path: Path, compression: str | None, expected: Collection[str]) -> Table:
    file = TextFile(path, compression)
    layout = find_layout(file.blocks(), expected)
    splitter = Splitter(layout.separator)

    def scan(positions: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
        names = [layout.names[position] for position in positions]
        blocks = splitter.standard(_body(file, layout), len(layout.names))
        for block in ahead(blocks):
            for batch in _parse(block, layout, positions):
                check_cells(batch.columns, names)
                yield batch.rename_columns(names), block.share

    return Table(text_schema(layout.names), scan)


def _body(file: TextFile, layout: Layout) -> Iterator[Block]:
    start = layout.start
    for block in file.blocks():
        if layout.is_no_break:
            block = block._replace(text=plain_spaces(block.text))
        if start < len(block.text):
            yield block.after(max(start, 0))
        start -= len(block.text)


def _parse(block: Block, layout: Layout, positions: Sequence[int]) -> list[pa.RecordBatch]:
    text = _single_spaced(block.text) if layout.separator == SPACES else block.text
    keys = [str(position) for position in range(len(layout.names))]
    ragged: list[bytes] = []

    def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(layout.separator, "").strip():
            return "skip"
        ragged.append(row.text.encode())
        return "error"

    if not text or text.isspace():
        return []
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=keys),
            arrow_csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=on_ragged_row),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(keys, pa.string()),
                include_columns=[keys[position] for position in positions],
            ),
        ).to_batches()
    except pa.ArrowInvalid:
        if not ragged:
            raise
        number = block.first_line + text.splitlines().index(ragged[0])
        raise ValueError(wrong_width(number, ragged[0], len(keys))) from None


def _single_spaced(text: bytes) -> bytes:
    """One space between cells and none around them, since no CSV reader splits at runs of spaces."""
    codes = np.frombuffer(b"\n" + text + b"\n", np.uint8)
    # First the spaces after a space or a line break go, and then those before a line break.
    for side in (1, -1):
        is_space = (codes == ord(" ")) | (codes == ord("\t"))
        if b'"' in text:
            is_space &= ~np.logical_xor.accumulate(codes == ord('"'))
        if b"\t" in text:
            codes = np.where(is_space, np.uint8(ord(" ")), codes)
        is_blank = is_space | (codes == ord("\n")) | (codes == ord("\r"))
        if (is_spare := is_space & np.roll(is_blank, side)).any():
            # Arrow's filter is quicker than NumPy's mask.
            bits = pa.py_buffer(~np.packbits(is_spare, bitorder="little"))
            codes = (
                pa.array(codes).filter(pa.Array.from_buffers(pa.bool_(), len(codes), [None, bits])).to_numpy()
            )
    return codes[1:-1].tobytes()

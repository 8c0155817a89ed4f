"""Opening a table of any supported format, from a file or from standard input."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from jaxposi.interfaces.tables.cells import drop_blank_rows
from jaxposi.interfaces.tables.names import plain_name
from jaxposi.interfaces.tables.table import Table
from jaxposi.interfaces.tables.text import read_text

STANDARD_INPUT = "-"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}


@contextmanager
def open_table(
    source: str | Table, *, expected: Collection[str] = (), sheet: str | None = None
) -> Iterator[Table]:
    """Opens a text, Parquet or xlsx file, or standard input if `source` is `-`.

    `expected` holds column names that help to tell the header from titles, and the data's sheet from
    notes. Whatever is wrong with the content raises a `ValueError` that names the file.
    """
    if isinstance(source, Table):
        yield source
        return
    label = "standard input" if source == STANDARD_INPUT else source
    with ExitStack() as stack:
        path = Path(source)
        if source == STANDARD_INPUT or not path.is_file():  # a pipe can be read only once
            stream = sys.stdin.buffer if source == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxposi-"))) / "input"
            with _failing_as(f"cannot copy {label} to {path.parent}"), path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        with path.open("rb") as file:
            magic = file.read(4)
        with _failing_as(f"cannot read {label}"):
            table = _read(path, magic, {plain_name(name) for name in expected}, sheet)

        def scan(positions: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
            with _failing_as(f"cannot read {label}"):
                for piece, share in table.scan(positions):
                    yield drop_blank_rows(piece), share

        yield Table(table.schema, scan)


@contextmanager
def _failing_as(complaint: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        raise ValueError(f"{complaint}: {error}") from error


def _read(path: Path, magic: bytes, expected: Collection[str], sheet: str | None) -> Table:
    """Goes by the first bytes, since tools name their output freely."""
    if magic == b"PAR1":
        return _read_parquet(path)
    if magic == b"PK\x03\x04":
        from jaxposi.interfaces.tables.workbook_reading import read_workbook

        return read_workbook(path, expected, sheet)
    if magic == b"\xd0\xcf\x11\xe0":
        raise ValueError("it is an xls workbook, or one with a password; save it as plain xlsx or CSV")
    compression = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
    return read_text(path, compression, expected)


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with pa.OSFile(os.fsencode(path)) as file:
        schema = pq.read_schema(file).remove_metadata()

    def scan(positions: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
        with pa.OSFile(os.fsencode(path)) as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
            done = 0
            for piece in parquet.iter_batches(columns=[schema.names[i] for i in positions]):
                done += len(piece)
                yield piece.replace_schema_metadata(), done / parquet.metadata.num_rows

    return Table(schema, scan)

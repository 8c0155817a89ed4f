"""Writing a table in the format that its file name asks for."""

import gzip
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.atomic import written_whole
from jaxposi.interfaces.tables.cells import contains_any
from jaxposi.interfaces.tables.names import distinct_names

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMATS = (*_SEPARATORS, *(f"{suffix}.gz" for suffix in _SEPARATORS), ".parquet", ".xlsx")
_TEXT_ROWS = 2**15


def output_format(path: Path) -> str:
    """The extension that decides the format, such as `.tsv.gz`."""
    for extension in _FORMATS:
        if path.name.lower().endswith(extension):
            return extension
    raise ValueError(f"cannot tell the format of {path} from its name; end it with {', '.join(_FORMATS)}")


def check_size(path: Path | None, rows: int, columns: int) -> None:
    """Refuses, before any is written, a table that the format cannot hold."""
    if path and output_format(path) == ".xlsx":
        from jaxposi.interfaces.tables.workbook_writing import check_workbook_size

        check_workbook_size(rows, columns)


def write_table(path: Path | None, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Writes the file whole or not at all. Without a path, writes CSV to standard output."""
    if path is None:
        _write_text(sys.stdout.buffer, schema, batches, ",")
        sys.stdout.buffer.flush()
        return
    extension = output_format(path)
    with written_whole(path) as file:
        if extension == ".parquet":
            _write_parquet(file, schema, batches)
        elif extension == ".xlsx":
            from jaxposi.interfaces.tables.workbook_writing import write_workbook

            write_workbook(file, schema, batches)
        elif extension.endswith(".gz"):
            # Digits hardly compress, so the higher levels triple the time for a tenth of the size.
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                _write_text(cast(BinaryIO, packed), schema, batches, _SEPARATORS[extension[:-3]])
        else:
            _write_text(file, schema, batches, _SEPARATORS[extension])


def _write_parquet(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    import pyarrow.parquet as pq

    names = distinct_names(schema.names)  # readers of Parquet refuse repeated names
    schema = pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])
    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=repetitive, dictionary_pagesize_limit=2**16) as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(names))


def _write_text(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch], separator: str) -> None:
    # Arrow's own writer quotes every string, which here is every input cell, and line tools choke on that.
    file.write(_lines([pa.array([name]) for name in schema.names], separator))
    with ThreadPoolExecutor() as pool:
        for batch in batches:
            slices = (batch.slice(start, _TEXT_ROWS) for start in range(0, len(batch), _TEXT_ROWS))
            file.writelines(pool.map(lambda rows: _lines(rows.columns, separator), slices))


def _lines(columns: list[pa.Array], separator: str) -> pa.Buffer:
    rows = pc.binary_join_element_wise(*(_field(column, separator) for column in columns), separator)
    lines = pc.binary_join_element_wise(rows, "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _field(column: pa.Array, separator: str) -> pa.Array:
    try:
        text = pa.concat_arrays([column.cast(pa.string()).fill_null("")])  # a copy that ends with the slice
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Parquet's lists, structs and raw bytes
        text = pa.array(["" if value is None else str(value) for value in column.to_pylist()], pa.string())
    special = f'"\r\n{separator}'
    if not contains_any(text, special):
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)

"""The form in which every file format is handed to the commands."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import TypeVar

import pyarrow as pa

BATCH_ROWS = 2**18
_BATCH_BYTES = 2**26

Item = TypeVar("Item")
Scan = Callable[[Sequence[int]], Iterator[tuple[pa.RecordBatch, float]]]
"""Reads the columns at some positions. Each piece comes with the share of the file read so far."""


@dataclass(frozen=True)
class Table:
    """A table that can be read any number of times, in bounded memory.

    Cells of text files and workbooks are strings, exactly as written. Parquet keeps its types.
    Names may repeat or be empty, so columns are addressed by position.
    """

    schema: pa.Schema
    scan: Scan

    @classmethod
    def in_memory(cls, whole: pa.Table) -> "Table":
        return cls(
            whole.schema, lambda positions: zip(whole.select(list(positions)).to_batches(), repeat(1.0))
        )

    @property
    def columns(self) -> list[str]:
        """The column names without surrounding spaces."""
        return [name.strip() for name in self.schema.names]

    def batches(
        self, positions: Sequence[int] | None = None, progress: Callable[[float], None] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows, `BATCH_ROWS` at a time unless they are very wide."""
        held: list[pa.RecordBatch] = []
        rows = size = 0
        for piece, share in self.scan(range(len(self.schema)) if positions is None else positions):
            held.append(piece)
            rows, size = rows + len(piece), size + piece.nbytes
            while rows >= BATCH_ROWS or size >= _BATCH_BYTES:
                joined = pa.concat_batches(held)
                held = [joined.slice(min(BATCH_ROWS, rows))]
                rows, size = len(held[0]), held[0].nbytes if len(held[0]) else 0
                yield joined.slice(0, BATCH_ROWS)
            if progress:
                progress(share)
        if rows:
            yield pa.concat_batches(held)

    def read(self) -> pa.Table:
        """All the rows at once."""
        return pa.Table.from_batches(self.batches(), self.schema)


def text_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as maker:
        upcoming = maker.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = maker.submit(next, items, None)
            yield item

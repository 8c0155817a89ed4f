"""A text file as blocks of whole lines in UTF-8, whatever its compression and encoding."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import chardet
import numpy as np
import pyarrow as pa

from jaxposi.interfaces.tables import limits

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DETECTED_BYTES = 2**24
_NOT_TEXT = "it is not Parquet, xlsx, or text in UTF-8, UTF-16 or Windows-1252"


class Block(NamedTuple):
    """Some lines, the number of the first, and the share of the file that has been read."""

    text: bytes
    first_line: int
    share: float

    def line_at(self, offset: int) -> int:
        """The number of the line that holds this byte."""
        codes = np.frombuffer(self.text, np.uint8, offset)
        return self.first_line + int(
            np.count_nonzero(codes == ord("\n")) or self.text.count(b"\r", 0, offset)
        )

    def after(self, offset: int) -> "Block":
        return Block(self.text[offset:], self.line_at(offset), self.share) if offset else self


class TextFile:
    def __init__(self, path: Path, compression: str | None) -> None:
        self._path, self._compression = path, compression
        with self._open() as (_, stream):
            start = stream.read(_DETECTED_BYTES)
        found = chardet.detect(start, max_bytes=_DETECTED_BYTES, include_encodings=_ENCODINGS)["encoding"]
        if found is None:
            raise ValueError(_NOT_TEXT)
        self._encoding = "utf-8" if found == "ascii" else found  # only the start was seen

    def blocks(self) -> Iterator[Block]:
        """Each block but the last is longer than any cell may be."""
        with self._open() as (file, stream), io.TextIOWrapper(stream, self._encoding, newline="") as text:
            line = 1
            try:
                while start := text.read(limits.CELL):
                    rest = text.readline(limits.LINE)
                    block = Block((start + rest).encode(), line, file.tell() / file.size())
                    begun = len(start) - max(start.rfind("\n"), start.rfind("\r"))
                    if begun + len(rest) > limits.LINE:
                        number = block.line_at(len(start.encode()))
                        raise limits.TooLarge(f"line {number:,}", limits.LINE, "characters")
                    line = block.line_at(len(block.text))
                    yield block
            except UnicodeError:
                raise ValueError(
                    f"it starts as {self._encoding} text, but after line {line:,} it is not; save it as UTF-8"
                ) from None

    @contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with pa.OSFile(os.fsencode(self._path)) as file:
            yield file, pa.input_stream(file, self._compression)

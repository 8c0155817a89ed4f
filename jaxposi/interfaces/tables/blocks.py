"""A text file as blocks of whole lines in UTF-8, whatever its compression and encoding."""

import io
import os
import re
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
_COLOUR_CODE = re.compile(rb"\x1b\[[\d;]*m")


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
            self._encoding = _encoding_of(stream.read(_DETECTED_BYTES))

    def blocks(self) -> Iterator[Block]:
        """Each block but the last is longer than any cell may be."""
        with (
            self._open() as (file, stream),
            io.TextIOWrapper(
                stream, "latin-1" if self._encoding == "ascii" else self._encoding, newline=""
            ) as text,
        ):
            line = 1
            try:
                while start := text.read(limits.CELL):
                    rest = text.readline(limits.LINE)
                    block = Block(
                        _without_colours(self._as_utf_8(start + rest)), line, file.tell() / file.size()
                    )
                    begun = len(start) - max(start.rfind("\n"), start.rfind("\r"))
                    if begun + len(rest) > limits.LINE:
                        number = block.line_at(len(block.text.rstrip(b"\r\n")))
                        raise limits.TooLarge(f"line {number:,}", limits.LINE, "characters")
                    line = block.line_at(len(block.text))
                    yield block
            except UnicodeError:
                raise ValueError(
                    f"it starts as {self._encoding} text, but after line {line:,} it is not; save it as UTF-8"
                ) from None

    def _as_utf_8(self, text: str) -> bytes:
        """A start in ASCII leaves the encoding open, so later bytes came through unchanged, as Latin-1."""
        if self._encoding == "ascii" and not text.isascii():
            raw = text.encode("latin-1")
            text = raw.decode(_encoding_of(raw))
        return text.encode()

    @contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with pa.OSFile(os.fsencode(self._path)) as file:
            yield file, pa.input_stream(file, self._compression)


def _encoding_of(raw: bytes) -> str:
    found = chardet.detect(_without_colours(raw), max_bytes=_DETECTED_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise ValueError("it is not Parquet, xlsx, or text in UTF-8, UTF-16 or Windows-1252")
    return found["encoding"]


def _without_colours(raw: bytes) -> bytes:
    """Output that was meant for a terminal holds its colour codes."""
    return _COLOUR_CODE.sub(b"", raw) if b"\x1b" in raw else raw

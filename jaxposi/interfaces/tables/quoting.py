"""Telling quotes that enclose a cell from quotes that are part of one.

A cell is quoted if it starts and ends with a quote, and each quote inside it is doubled. Any other cell
stands as it is written. CSV readers instead take every leading quote for an opening one, so that two
stray quotes swallow the rows between them.
"""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from jaxposi.interfaces.tables import limits
from jaxposi.interfaces.tables.blocks import Block
from jaxposi.interfaces.tables.names import is_number

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_LINE = re.compile(rb"[^\r\n]*")


class Splitter:
    """Splits the text of one file into cells at one separator."""

    def __init__(self, separator: str) -> None:
        self._separator = separator.encode()
        self._marks = b" \t" if separator == SPACES else self._separator
        self._regular: set[tuple[int, int]] = set()  # blocks that later passes need not check
        self._is_text = ~np.isin(np.arange(256), list(self._marks + b'"\r\n'))
        end, padding = re.escape(self._marks) + rb"\r\n", rb"[ \t]*+" if separator == SPACES else rb" *+"
        quoted = rb'%s"([^"]*+(?:""[^"]*+)*+)"' % padding
        if separator == SPACES:
            self._cell = re.compile(rb"(?:%s(?![^%s])|%s([^%s]*+))%s" % (quoted, end, padding, end, padding))
        else:
            self._cell = re.compile(rb"%s%s(?![^%s])|([^%s]*+)" % (quoted, padding, end, end))

    def row(self, text: bytes, start: int) -> tuple[list[bytes], int]:
        """The cells of the row that starts here, and where it ends, which may be on a later line."""
        line = _line_from(text, start)
        if b'"' not in line:
            return self._plain_cells(line), start + len(line)
        cells: list[bytes] = []
        while len(cells) <= limits.COLUMNS and (found := self._cell.match(text, start)):
            cells.append(found[2] if found[1] is None else found[1].replace(b'""', b'"'))
            start = found.end()
            if text[start : start + 1] in b"\r\n":
                break
            start += self._separator != b" "
        return cells, start

    def standard(self, blocks: Iterator[Block], width: int) -> Iterator[Block]:
        """The same rows of `width` cells, quoted as CSV readers expect, with none split between blocks."""
        taken = 0
        for whole, following in pairwise(chain(blocks, [Block(b"", 0, 1)])):
            block, done = whole.after(taken), 0
            pieces: list[bytes] = []
            key = block.first_line, len(block.text)
            starts = [] if key in self._regular else self._irregular_lines(block.text)
            if not starts:
                self._regular.add(key)
            text = block.text + following.text if starts else block.text
            for start in starts:
                if start >= done:
                    cells, end = self._checked_row(block._replace(text=text), start, width)
                    pieces += text[done:start], self._separator.join(map(_quoted, cells))
                    done = end
            taken = max(done - len(block.text), 0)
            yield block._replace(text=b"".join([*pieces, block.text[done:]]))

    def _checked_row(self, block: Block, start: int, width: int) -> tuple[list[bytes], int]:
        cells, end = self.row(block.text, start)
        lines = block.text[start:end].splitlines()
        if len(cells) != width:  # then the quotes are parts of cells, on one line or on several
            cells, end = self.row(lines[0], 0)[0], start + len(lines[0])
            if len(cells) != width:
                cells = self._plain_cells(lines[0])
            if len(cells) != width:
                raise ValueError(
                    f"{wrong_width(block.line_at(start), lines[0], width)}. If its quotes enclose a cell, "
                    f"that must end in a quote within {limits.CELL:,} bytes, and double those inside it"
                )
        elif sum(self._is_row(line, width) for line in lines) > 1:
            raise ValueError(
                f"the quote on line {block.line_at(start):,} may open a cell that runs to line "
                f"{block.line_at(end):,}, or those lines may be rows: {_shown(lines[0])}. "
                'Write a quote that is part of a cell as "a ""quoted"" word"'
            )
        return cells, end

    def _is_row(self, line: bytes, width: int) -> bool:
        cells = self.row(line, 0)[0]
        return len(cells) == width and any(is_number(cell.decode()) for cell in cells)

    def _plain_cells(self, line: bytes) -> list[bytes]:
        return line.split(None if self._separator == b" " else self._separator, limits.COLUMNS)

    def _irregular_lines(self, text: bytes) -> list[int]:
        """Where the lines start whose quotes do not all pair up around cells within the line."""
        if b'"' not in text:
            return []
        codes = np.frombuffer(b"\n" + text + b"\n", np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        breaks = np.flatnonzero((codes == ord("\n")) | (codes == ord("\r")))
        earlier = np.searchsorted(quotes, breaks)
        is_odd = np.diff(earlier) % 2 == 1
        if is_odd.any():
            quotes = quotes[np.repeat(~is_odd, np.diff(earlier))]
        # Now each quote should have the edge of a cell, or its double, on the outer side.
        quotes[::2] -= 1
        quotes[1::2] += 1
        astray = quotes[self._is_text.take(codes.take(quotes))]
        is_odd[np.searchsorted(breaks, astray) - 1] = True
        return breaks[:-1][is_odd].tolist()


def wrong_width(number: int, line: bytes, width: int) -> str:
    return f"line {number:,} does not have the header's {width} fields: {_shown(line)}"


def _shown(line: bytes) -> str:
    return repr(line.decode().strip()[:200])


def _line_from(text: bytes, start: int) -> bytes:
    return next(_LINE.finditer(text, start))[0]


def _quoted(cell: bytes) -> bytes:
    return b'"%s"' % cell.replace(b'"', b'""')

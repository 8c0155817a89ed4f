"""The separator and the header of a text table, judged from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from jaxposi.interfaces.tables import limits
from jaxposi.interfaces.tables.blocks import Block
from jaxposi.interfaces.tables.names import HEAD_ROWS, find_header, header_score
from jaxposi.interfaces.tables.quoting import SPACES, Splitter

# A tie goes to the earlier one: commas may be decimal marks, and spaces turn up in any text.
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
# Line breaks, blank lines, and the lines of a VCF-style preamble.
_SKIPPED = re.compile(rb"(?:\s*[\r\n]|##[^\r\n]*+)*+")
_HEAD_CELLS = 500_000


@dataclass(frozen=True)
class Layout:
    """How a text table is laid out.

    Attributes:
        separator: What separates the cells.
        names: The header's cells.
        start: The offset of the first byte after the header.
        score: How much like a table the first lines are when they are read so.
        is_no_break: Whether no-break spaces separate cells too, as in a table copied from a web page.
    """

    separator: str
    names: list[str]
    start: int
    score: tuple[int, ...]
    is_no_break: bool = False


def find_layout(blocks: Iterator[Block], expected: Collection[str]) -> Layout:
    head, start = b"", 0
    for block in blocks:
        head += block.text
        start = _skip(head, start)
        if head.count(b"\n", start) > HEAD_ROWS or len(head) > 2 * limits.LINE:
            break
    layouts = [layout for separator in _SEPARATORS if (layout := _layout(head, start, separator, expected))]
    if (spaced := plain_spaces(head)) != head and (layout := _layout(spaced, start, SPACES, expected)):
        layouts.append(replace(layout, is_no_break=True))
    if not layouts:
        is_empty = len(head) <= 2 * limits.LINE and not head.strip()
        raise ValueError("it is empty" if is_empty else f"its first {len(head):,} bytes hold no table")
    layout = max(layouts, key=lambda layout: layout.score)
    if len(layout.names) > limits.COLUMNS:
        raise limits.TooLarge("the header", limits.COLUMNS, "columns")
    return layout


def plain_spaces(text: bytes) -> bytes:
    """A no-break space takes two bytes, so two spaces in its place move no offset."""
    return text.replace("\N{NO-BREAK SPACE}".encode(), b"  ")


def _skip(head: bytes, start: int) -> int:
    return next(_SKIPPED.finditer(head, start)).end()


def _rows(head: bytes, start: int, separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, with the offset of its end."""
    splitter, seen = Splitter(separator), 0
    while start < len(head) and seen < _HEAD_CELLS:
        cells, end = splitter.row(head, start)
        if any(map(bytes.strip, cells)):
            yield [cell.decode(errors="replace").lstrip(" ") for cell in cells], end
        start, seen = _skip(head, end), seen + len(cells)


def _layout(head: bytes, start: int, separator: str, expected: Collection[str]) -> Layout | None:
    """Reads the head with one separator, and scores how much like a table the result is."""
    rows = list(islice(_rows(head, start, separator), HEAD_ROWS))
    if not rows:
        return None
    widths = Counter(len(row) for row, _ in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    # R leaves the column of row names out of the header; `numpy.savetxt` puts a `#` before it.
    rows = [(row[1:] if row[0] == "#" and len(row) > width else row, end) for row, end in rows]
    rows = [(row, end) for row, end in rows if len(row) >= width - 1]
    position = find_header([row for row, _ in rows], expected)
    names, end = rows[position]
    body = [row for row, _ in rows[position + 1 :]]
    if body and len(names) == width - 1:
        names = ["", *names] if any(row[-1] for row in body) else [*names, ""]
    agreeing = sum(len(row) == len(names) for row in body)
    consistent = len(names) > 1 and 2 * agreeing >= len(body)
    return Layout(separator, names, end, (consistent, header_score(names, expected)[0], agreeing))

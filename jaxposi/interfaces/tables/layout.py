"""The separator and the header of a text table, judged from its first lines."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from jaxposi.interfaces.tables.header import find_header, header_score

SPACES = " "
# A tie goes to the earlier one: commas may be decimal marks, and spaces turn up in any text.
_SEPARATORS = ("\t", ";", ",", "|", SPACES)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines_above_data: int
    score: tuple[int, ...]


def find_layout(head: Sequence[str], expected: Collection[str]) -> Layout:
    layouts = [layout for separator in _SEPARATORS if (layout := _layout(head, separator, expected))]
    if not layouts:
        raise ValueError("it is empty")
    return max(layouts, key=lambda layout: layout.score)


def split_rows(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, with the number of the line on which it ends."""
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((row, reader.line_num) for row in reader if any(map(str.strip, row)))


def _layout(head: Sequence[str], separator: str, expected: Collection[str]) -> Layout | None:
    """Reads the head with one separator, and scores how much like a table the result is."""
    try:
        rows = list(split_rows(["" if line.startswith("##") else line for line in head], separator))
    except csv.Error:
        return None
    if not rows:
        return None
    widths = Counter(len(row) for row, _ in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    # R leaves the column of row names out of the header; `numpy.savetxt` puts a `#` before it.
    rows = [(row[1:] if row[0] == "#" and len(row) > width else row, line) for row, line in rows]
    rows = [(row, line) for row, line in rows if len(row) >= width - 1]
    position = find_header([row for row, _ in rows], expected)
    names, line = rows[position]
    body = [row for row, _ in rows[position + 1 :]]
    if body and len(names) == width - 1:
        names = ["", *names] if any(row[-1] for row in body) else [*names, ""]
    agreeing = sum(len(row) == len(names) for row in body)
    consistent = len(names) > 1 and 2 * agreeing >= len(body)
    return Layout(separator, names, line, (consistent, header_score(names, expected)[0], agreeing))

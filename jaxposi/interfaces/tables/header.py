"""Finding the row of column names below titles, comments and group headings."""

import re
from collections.abc import Collection, Sequence

from jaxposi.interfaces.tables.names import plain_name

HEAD_ROWS = 200
"""How many rows at the top of a file decide its layout."""

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def header_score(row: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """Ranks a row as a header: by how many expected (plain) names it has, then by its distinct words."""
    words = {cell.strip() for cell in row if cell.strip() and not is_number(cell)}
    return sum(plain_name(word) in expected for word in words), len(words)


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The position of the header among the first rows of a table."""
    with_numbers = (position for position, row in enumerate(rows) if sum(map(is_number, row)) >= 2)
    last_candidate = next(with_numbers, len(rows) - 1)
    return max(range(last_candidate + 1), key=lambda position: header_score(rows[position], expected))

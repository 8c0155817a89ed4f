"""Column names: finding their row below any titles, and matching and choosing them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from jaxposi.inference.text_table import listed

HEAD_ROWS = 200
"""How many rows at the top of a file decide its layout."""

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


def plain_name(name: str) -> str:
    """A column name without case, spaces and punctuation: `Std. Error` and `std_error` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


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


def find_column(names: Sequence[str], wanted: str, option: str) -> int:
    """The column that the user named: exactly, or else whatever its case and punctuation."""
    found = [i for i, name in enumerate(names) if name == wanted.strip()]
    found = found or [i for i, name in enumerate(names) if plain_name(name) == plain_name(wanted)]
    if len(found) != 1:
        problem = "more than one column is" if found else "no column is"
        raise ValueError(f"{option}: {problem} called {wanted!r}; the columns are {listed(names)}")
    return found[0]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name itself if it is free, and otherwise `name_2`, `name_3` and so on."""
    taken, candidate, count = set(taken), name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def distinct_names(names: Iterable[str]) -> list[str]:
    distinct: list[str] = []
    for name in names:
        distinct.append(unused_name(name, distinct))
    return distinct

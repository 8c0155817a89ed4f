"""Matching, listing and choosing column names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_MOST_LISTED = 40


def plain_name(name: str) -> str:
    """A column name without case, spaces and punctuation: `Std. Error` and `std_error` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(names: Sequence[str], wanted: str, option: str) -> int:
    """The column that the user named: exactly, or else whatever its case and punctuation."""
    found = [i for i, name in enumerate(names) if name == wanted.strip()]
    found = found or [i for i, name in enumerate(names) if plain_name(name) == plain_name(wanted)]
    if len(found) != 1:
        problem = "more than one column is" if found else "no column is"
        raise ValueError(f"{option}: {problem} called {wanted!r}; the columns are {listed(names)}")
    return found[0]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name itself if it is free, and otherwise `name_2`, `name_3` and so on."""
    taken, candidate, count = set(taken), name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate

"""Text for a terminal: aligned columns of results, and lists of names."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

_MOST_LISTED = 40


def number(value: float) -> str:
    """To four digits, with no exponent on a count-sized number."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def text_table(columns: Mapping[str, Iterable[object]], *, left: int = 0) -> str:
    """A line of headings and a line for each row. Floats get four digits, and text stands as it is.

    The first `left` columns are aligned to the left, and the others to the right.

    >>> print(text_table({"term": ["age", "height"], "estimate": [1 / 3, -12.0]}, left=1))
    term    estimate
    age       0.3333
    height       -12
    """
    aligned = []
    for position, (heading, values) in enumerate(columns.items()):
        cells = [
            heading,
            *(number(float(x)) if isinstance(x, float | np.floating) else str(x) for x in values),
        ]
        width = max(map(len, cells))
        aligned.append([cell.ljust(width) if position < left else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*aligned, strict=True))


def listed(names: Sequence[object], show: Callable[[object], str] = repr) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(show, names[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def describe_look_alikes(columns: Iterable[tuple[str, Iterable[str] | None]]) -> list[str]:
    """A line on any levels of one column that differ only in case, Unicode form or a final full stop."""
    alike = []
    for name, levels in columns:
        plain = {level: unicodedata.normalize("NFKC", level).casefold().strip(" .") for level in levels or ()}
        counts = Counter(plain.values())
        alike += [f"{name}[{level}]" for level in plain if counts[plain[level]] > 1]
    return [f"These look alike, but were taken as different categories: {listed(alike)}."] if alike else []

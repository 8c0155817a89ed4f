"""Deciding which columns give the estimate and its standard error."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from jaxposi.interfaces.results.dialects import ALL_NAMES, FALSE_FRIENDS, NAMES
from jaxposi.interfaces.tables.names import find_column, listed, plain_name
from jaxposi.interfaces.tables.numbers import numbers, split_bounds

_OPTIONS = {
    "estimate": "--estimate",
    "ratio": "--ratio",
    "se": "--se",
    "variance": "--variance",
    "z": "--statistic",
    "t": "--statistic",
    "lower": "--ci",
    "upper": "--ci",
    "p": "--p-value",
    "log10p": "--p-value",
    "df": "--df",
}
# The ways to a standard error, best first.
_SOURCES = (("se",), ("variance",), ("z",), ("t",), ("lower", "upper"), ("p",), ("log10p",))


def choose_columns(sample: pa.RecordBatch, named: Mapping[str, str]) -> tuple[dict[str, int], str | None]:
    """Chooses by name among the columns that hold numbers. `named` has the user's choices by role.

    Returns the `position` and the `source` of `Fields`.
    """
    names = [name.strip() for name in sample.schema.names]
    given = {role: find_column(names, name, _OPTIONS[role]) for role, name in named.items()}
    # An option covers related roles, which the column's own name tells apart.
    for role, relative in (("estimate", "ratio"), ("p", "log10p"), ("t", "z")):
        if role in given and _is_called(names[given[role]], relative):
            given[relative] = given.pop(role)
    for role, position in given.items():
        if not _has_numbers(sample, position):
            raise ValueError(f"{_OPTIONS[role]}: column {names[position]!r} holds no numbers")
    found = {role: [given[role]] if role in given else _candidates(sample, role, given) for role in NAMES}

    effect = _best((("estimate",), ("ratio",)), found, given)
    source = _best(_SOURCES, found, given)
    statistic = _best((("z",), ("t",)), found, given)
    if not effect and not statistic:
        raise ValueError(f"found no column of estimates among {listed(names)}; name one with --estimate")
    if not source:
        raise ValueError(
            f"found no standard errors among {listed(names)}; name their column with --se, "
            "or give --variance, --statistic, --ci or --p-value"
        )
    for role in (*(effect or statistic), *source):
        if len(found[role]) > 1:
            rivals = listed([names[position] for position in found[role]])
            raise ValueError(f"the columns {rivals} could each be the one; choose with {_OPTIONS[role]}")
    if effect and effect[0] in given and source[0] not in given:
        _check_pairing(names, given[effect[0]], found[source[0]][0])

    others = (*_best((("p",), ("log10p",)), found, given), "lower", "upper", "df", "test")
    roles = (*effect, *source, *statistic, *(role for role in others if len(found[role]) == 1))
    has_scale = effect or source[0] in ("se", "variance")
    return {role: found[role][0] for role in roles}, source[0] if has_scale else None


def _best(
    choices: Sequence[tuple[str, ...]], found: Mapping[str, list[int]], given: Mapping[str, int]
) -> tuple[str, ...]:
    """The first group of roles that the user named, or else the first that the table has."""
    complete = [roles for roles in choices if all(found[role] for role in roles)]
    return next((roles for roles in complete if roles[0] in given), complete[0] if complete else ())


def _is_called(name: str, role: str) -> bool:
    return any(plain_name(name) in map(plain_name, tier) for tier in NAMES[role])


def _candidates(sample: pa.RecordBatch, role: str, given: Mapping[str, int]) -> list[int]:
    plain = [plain_name(name) for name in sample.schema.names]
    false_friends = {
        plain_name(name) for name, signs in FALSE_FRIENDS.items() if set(map(plain_name, signs)) & set(plain)
    }
    for tier in NAMES[role]:
        wanted = set(map(plain_name, tier)) - false_friends
        found = [i for i, name in enumerate(plain) if name in wanted and i not in given.values()]
        if found := [position for position in found if role == "test" or _has_numbers(sample, position)]:
            return found
    return []


def _has_numbers(sample: pa.RecordBatch, position: int) -> bool:
    try:
        cells = sample.column(position)
        return not np.isnan(numbers(cells, "")).all() or bool(split_bounds(cells[:2000])[0].any())
    except ValueError:  # numbers in an unclear spelling, which is reported if the column gets used
        return True


def _check_pairing(names: Sequence[str], estimate: int, source: int) -> None:
    """With `--estimate b_rep`, the column `se` must not be taken in silence if there is a `se_rep`."""
    if plain_name(names[estimate]) in map(plain_name, ALL_NAMES):
        return
    like_se = [name for name in names if any(_is_called(word, "se") for word in re.split(r"[\W_]", name))]
    if rivals := [name for name in like_se if name != names[source]]:
        raise ValueError(
            f"the standard error of {names[estimate]!r} could come from "
            f"{listed([names[source], *rivals])}; choose with --se"
        )

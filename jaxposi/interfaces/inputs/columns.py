"""The roles that a table's columns might play, going by their names and the user's options."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxposi.interfaces.inputs.dialects import FALSE_FRIENDS, NAMES
from jaxposi.interfaces.tables.names import find_column, plain_name
from jaxposi.interfaces.tables.numbers import numbers, split_bounds

OPTIONS = {
    **dict.fromkeys(("statistic", "chi_square"), "--statistic"),
    **dict.fromkeys(("lower", "upper"), "--ci"),
    **dict.fromkeys(("p", "log10p"), "--p-value"),
    **{role: f"--{role}" for role in ("estimate", "ratio", "se", "variance", "df")},
}
"""The option that names the column of each role."""

_RELATIVES = {"estimate": "ratio", "statistic": "chi_square", "p": "log10p"}
_ROLES = {
    plain_name(name): (role, tier)
    for role, tiers in NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names
}
_NAMED = -1


class Column(NamedTuple):
    """A column in a role. A lower tier is a likelier name, and the user's choice has the lowest."""

    position: int
    name: str
    role: str
    tier: int

    @property
    def is_named(self) -> bool:
        return self.tier == _NAMED

    @property
    def option(self) -> str:
        return OPTIONS[self.role]


def role_of(name: str) -> str | None:
    return _ROLES.get(plain_name(name), (None,))[0]


def beside(names: Sequence[str], groups: Sequence[tuple[str, ...]]) -> Iterator[int]:
    """The position of each group's first column, if the table has the whole group."""
    positions = {plain_name(name): position for position, name in enumerate(names)}
    for group in groups:
        if all(plain_name(name) in positions for name in group):
            yield positions[plain_name(group[0])]


def find_candidates(sample: pa.RecordBatch, named: Mapping[str, str]) -> list[Column]:
    """The columns of numbers that might play a role, likeliest first. `named` has the user's choices."""
    names = [name.strip() for name in sample.schema.names]
    given: list[Column] = []
    for role, name in named.items():
        position = find_column(names, name, OPTIONS[role])
        if any(column.position == position for column in given):
            raise ValueError(f"{OPTIONS[role]}: column {names[position]!r} already has another role")
        if not _has_numbers(sample.column(position)):
            raise ValueError(f"{OPTIONS[role]}: column {names[position]!r} holds no numbers")
        # An option covers related roles, which the column's own name tells apart.
        is_relative = role in _RELATIVES and role_of(names[position]) == _RELATIVES[role]
        given.append(Column(position, names[position], _RELATIVES[role] if is_relative else role, _NAMED))

    taken = {*beside(names, FALSE_FRIENDS), *(column.position for column in given)}
    settled = {column.option for column in given}
    if settled & {"--estimate", "--ratio"}:
        settled |= {"--estimate", "--ratio"}
    found = [
        Column(position, name, *_ROLES[plain_name(name)])
        for position, name in enumerate(names)
        if position not in taken and role_of(name)
    ]
    found = [c for c in found if c.option not in settled and _has_numbers(sample.column(c.position))]
    return given + sorted(found, key=lambda column: (list(NAMES).index(column.role), column.tier))


def _has_numbers(cells: pa.Array) -> bool:
    try:
        return any(
            not np.isnan(numbers(some, "")).all() or split_bounds(some[:2000])[0].any()
            for some in (cells[:100], cells)
        )
    except ValueError:  # numbers in an unclear spelling, which is reported when the column is read
        return True

"""The columns that may play a role in reading a table, and their numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.dialects import MISLEADING_NAMES, NAMES, P_THRESHOLD
from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.names import find_column, plain_name
from jaxposi.interfaces.tables.numbers import logarithms, numbers, split_bounds
from jaxposi.interfaces.tables.table import Table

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
_LAXEST_P_THRESHOLD = 0.2

Values = Mapping[int, Floats]
"""Numbers by their column's position. P-values are natural logarithms, however they were printed."""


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


@dataclass(frozen=True)
class Fields:
    """Some columns of numbers, and their decimal mark if the cells show it."""

    columns: Sequence[Column]
    decimal_mark: str | None

    def values(self, cells: Mapping[int, pa.Array]) -> dict[int, Floats]:
        """`cells` holds, by position, at least these columns."""
        has_total = 0 in cells and ends_in_total(cells[0])
        return {
            c.position: self.read(cells[c.position], c, has_total) for c in self.columns if c.role != "test"
        }

    def read(self, cells: pa.Array, column: Column, has_total: bool = False) -> Floats:
        """`has_total` says that the last row may be a sum, in which p can be above 1."""
        if column.role == "log10p":  # tools differ on its sign
            return -abs(numbers(cells, column.name, self.decimal_mark)) * np.log(10)
        if column.role != "p":
            return numbers(cells, column.name, self.decimal_mark)
        log_p = logarithms(cells, column.name, self.decimal_mark)
        if has_total and log_p[-1] > 0:
            log_p[-1] = np.nan
        if (above := np.flatnonzero(log_p > 0)).size:
            raise ValueError(
                f"column {column.name!r} holds {cells[above[0]].as_py()}, but a p-value is at most 1; "
                "if these are -log10 p, call the column LOG10P, or else set it aside by naming --se"
            )
        return log_p


def role_of(name: str) -> str | None:
    return _ROLES.get(plain_name(name), (None,))[0]


def with_companions(names: Sequence[str], groups: Sequence[tuple[str, ...]]) -> Iterator[int]:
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

    taken = {*with_companions(names, MISLEADING_NAMES), *(column.position for column in given)}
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


def find_p_thresholds(table: Table) -> int | None:
    """The position of the one column that is named so, if every row has a small positive number in it."""
    found = [i for i, name in enumerate(table.columns) if re.fullmatch(P_THRESHOLD, plain_name(name))]
    if len(found) != 1:
        return None
    name = table.columns[found[0]]
    columns = (numbers(batch.column(0), name) for batch in table.batches(found))
    return (
        found[0]
        if all(((values > 0) & (values <= _LAXEST_P_THRESHOLD)).all() for values in columns)
        else None
    )


def _has_numbers(cells: pa.Array) -> bool:
    try:
        return any(
            not np.isnan(numbers(some, "")).all() or split_bounds(some[:2000])[0].any()
            for some in (cells[:100], cells)
        )
    except ValueError:  # numbers in an unclear spelling, which is reported when the column is read
        return True

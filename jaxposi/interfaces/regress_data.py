"""The response and the candidate predictors, read from a table."""

from argparse import Namespace
from dataclasses import dataclass

import numpy as np

from jaxposi.interfaces.tables.cells import numbers
from jaxposi.interfaces.tables.header import plain_name
from jaxposi.interfaces.tables.reading import open_table


@dataclass(frozen=True)
class NamedMatrix:
    """As much of a data frame as `regression` needs."""

    values: np.ndarray
    columns: list[str]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return self.values


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def _position(columns: list[str], name: str, option: str) -> int:
    found = [index for index, column in enumerate(columns) if column == name]
    found = found or [index for index, column in enumerate(columns) if plain_name(column) == plain_name(name)]
    if len(found) != 1:
        problem = "several columns are" if found else "no column is"
        raise ValueError(f"{option}: {problem} named {name!r}; the table has {_listed(columns)}")
    return found[0]


def read_data(arguments: Namespace) -> tuple[NamedMatrix, np.ndarray, list[str]]:
    """X and y on the complete rows, and notes on whatever was left out."""
    with open_table(arguments.file, expected=[arguments.response], sheet=arguments.sheet) as table:
        columns, cells = table.columns, table.read()
    response = _position(columns, arguments.response, "--response")
    named = [_position(columns, name, "--predictors") for name in arguments.predictors or ()]
    if response in named:
        raise ValueError(f"--predictors: {columns[response]!r} is the response")
    excluded = {response, *(_position(columns, name, "--exclude") for name in arguments.exclude)}

    # A column without a name holds row numbers.
    candidates = dict.fromkeys(named or [index for index, name in enumerate(columns) if name])
    wanted = [response, *(index for index in candidates if index not in excluded)]
    values = {index: numbers(cells.column(index), columns[index]) for index in wanted}
    skipped = [index for index in wanted if 2 * np.isfinite(values[index]).sum() <= len(cells)]
    for index in skipped:
        if index == response or named:
            raise ValueError(
                f"column {columns[index]!r} must hold numbers, but half or more of its cells do not"
            )
        del values[index]
    y = values.pop(response)
    if not values:
        raise ValueError("the table has no numeric column to predict the response from")

    X = np.column_stack(list(values.values()))
    complete = np.isfinite(X).all(1) & np.isfinite(y)
    notes = [f"Left out, as not mostly numbers: {_listed([columns[i] for i in skipped])}."] if skipped else []
    if not complete.all():
        gaps = [columns[i] for i, column in ({response: y} | values).items() if not np.isfinite(column).all()]
        if complete.sum() < 2:
            raise ValueError(
                f"too few rows are complete: numbers are missing in {_listed(gaps)}; see --exclude"
            )
        notes.append(
            f"Left out {(~complete).sum():,} of {len(y):,} rows that lack a number in {_listed(gaps)}."
        )
    return NamedMatrix(X[complete], [columns[index] for index in values]), y[complete], notes

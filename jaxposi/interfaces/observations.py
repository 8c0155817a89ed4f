"""The response and the candidate predictors, read from a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.names import find_column, listed
from jaxposi.interfaces.tables.numbers import numbers
from jaxposi.interfaces.tables.table import Table


@dataclass(frozen=True)
class NamedMatrix:
    """As much of a data frame as `regression` needs."""

    values: np.ndarray
    columns: list[str]

    def to_numpy(self) -> np.ndarray:
        return self.values


def read_observations(
    table: Table, response_name: str, predictors: Sequence[str], exclude: Sequence[str]
) -> tuple[NamedMatrix, np.ndarray, list[str]]:
    """X and y on the complete rows, and notes on whatever was left out. No `predictors` means all."""
    columns, cells = table.columns, table.read()
    if not len(cells):
        raise ValueError("the table has a header but no rows")
    response = find_column(columns, response_name, "--response")
    named = [find_column(columns, name, "--predictors") for name in predictors]
    if response in named:
        raise ValueError(f"--predictors: {columns[response]!r} is the response")
    excluded = {response, *(find_column(columns, name, "--exclude") for name in exclude)}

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
    notes = [f"Left out, as not mostly numbers: {listed([columns[i] for i in skipped])}."] if skipped else []
    if not complete.all():
        gaps = [columns[i] for i, column in ({response: y} | values).items() if not np.isfinite(column).all()]
        if complete.sum() < 2:
            raise ValueError(
                f"too few rows are complete: numbers are missing in {listed(gaps)}; see --exclude"
            )
        notes.append(
            f"Left out {(~complete).sum():,} of {len(y):,} rows that lack a number in {listed(gaps)}."
        )
    if complete[-1] and ends_in_total(cells.column(0)) and np.isclose(y[-1], np.nansum(y[:-1]), rtol=1e-3):
        complete[-1] = False
        notes.append("Left out the last row, which holds totals.")
    return NamedMatrix(X[complete], [columns[index] for index in values]), y[complete], notes

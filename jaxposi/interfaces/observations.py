"""The response and the candidate predictors, read from a table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.inference.regression.arguments import Problems
from jaxposi.inference.regression.coding import (
    Candidates,
    Variable,
    possible_predictors,
    read_variable,
    treatment_coding,
)
from jaxposi.inference.text_table import listed
from jaxposi.interfaces.tables.cells import ends_in_total, is_text
from jaxposi.interfaces.tables.names import find_column
from jaxposi.interfaces.tables.numbers import is_missing, numbers
from jaxposi.interfaces.tables.table import Table

# Among labels, some words for a missing number are common categories, and "NaN" is not read as a number.
_COMMON_LEVELS, _NOT_A_NUMBER = pa.array(["None", "na", "-"]), pa.array(["NaN", "nan"])


def _read_variable(name: str, cells: pa.ChunkedArray) -> tuple[str, Variable | None]:
    """Text is numbers if most of its filled cells are, and otherwise categories."""
    if not is_text(cells):
        return name, read_variable(name, cells)
    values, text = numbers(cells, name), pc.utf8_trim_whitespace(cells)
    is_blank = pc.and_not(
        pc.or_(is_missing(text), pc.is_in(text, _NOT_A_NUMBER)), pc.is_in(text, _COMMON_LEVELS)
    )
    if 2 * np.isfinite(values).sum() >= len(text) - pc.sum(is_blank).as_py():
        return name, Variable(name, values)
    return name, read_variable(name, pc.if_else(is_blank, None, text))


def _is_mostly_empty(variable: Variable | None) -> bool:
    return variable is not None and 2 * variable.is_missing().sum() >= len(variable.values)


def _find_columns(
    columns: list[str], response_name: str, predictors: Sequence[str], exclude: Sequence[str]
) -> tuple[int, list[int]]:
    problems = Problems()
    (response,), named, excluded = (
        [problems.attempt(find_column, columns, name, option) for name in names]
        for option, names in (
            ("--response", [response_name]),
            ("--predictors", predictors),
            ("--exclude", exclude),
        )
    )
    if response is not None and response in named:
        problems.add(f"--predictors: {columns[response]!r} is the response")
    if problems:
        raise problems.error()
    # A column without a name holds row numbers.
    candidates = dict.fromkeys(named or [index for index, name in enumerate(columns) if name])
    return response, [index for index in candidates if index not in (response, *excluded)]


def read_observations(
    table: Table,
    response_name: str,
    predictors: Sequence[str],
    exclude: Sequence[str],
    fit_intercept: bool = True,
) -> tuple[Candidates, np.ndarray, list[str]]:
    """X and y on the complete rows, and notes on whatever was left out. No `predictors` means all."""
    columns, cells = table.columns, table.read()
    if not len(cells):
        raise ValueError("the table has a header but no rows")
    index, wanted = _find_columns(columns, response_name, predictors, exclude)
    y = numbers(cells.column(index), columns[index])
    response, problems = Variable(columns[index], y), Problems()
    if _is_mostly_empty(response):
        problems.add(f"column {response.name!r} must hold numbers, but half or more of its cells do not")
    read = list(filter(None, (problems.attempt(_read_variable, columns[i], cells.column(i)) for i in wanted)))
    empty = [name for name, variable in read if _is_mostly_empty(variable)]
    variables, notes = possible_predictors(
        [pair for pair in read if pair[0] not in empty], checks_numbers=not predictors
    )
    if empty:
        notes.append(f"Left out, as mostly empty: {listed(empty)}.")
    if predictors and notes:
        problems.add(" ".join(["--predictors names columns that cannot be used.", *notes]))
    elif not variables and len(read) == len(wanted):
        problems.add(" ".join(["the table has no column to predict the response from.", *notes]))
    if problems:
        raise problems.error()

    missing = np.array([variable.is_missing() for variable in (response, *variables)])
    complete = np.asarray(~missing.any(0))
    if not complete.all():
        gaps = listed([v.name for v, rows in zip((response, *variables), missing, strict=True) if rows.any()])
        if complete.sum() < 2:
            raise ValueError(f"too few rows are complete: values are missing in {gaps}; see --exclude")
        notes.append(f"Left out {(~complete).sum():,} of {len(y):,} rows that lack a value in {gaps}.")
    if complete[-1] and ends_in_total(cells.column(0)) and np.isclose(y[-1], np.nansum(y[:-1]), rtol=1e-3):
        complete[-1] = False
        notes.append("Left out the last row, which holds totals.")
    candidates = treatment_coding([v._replace(values=v.values[complete]) for v in variables], fit_intercept)
    return candidates, y[complete], notes

"""The response and the candidate predictors, read from a table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.inference.regression.arguments import Problems
from jaxposi.inference.regression.coding import (
    Candidates,
    Variable,
    code,
    from_arrow,
    is_missing,
    labelled,
    usable,
)
from jaxposi.interfaces.tables.cells import ends_in_total, is_text
from jaxposi.interfaces.tables.names import find_column, listed
from jaxposi.interfaces.tables.numbers import numbers
from jaxposi.interfaces.tables.table import Table

# "None" is not among them, since it is a common category.
_BLANKS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null", "."])


def _read_variable(name: str, cells: pa.ChunkedArray) -> Variable:
    """Text is numbers if most of its filled cells are, and otherwise categories."""
    if not is_text(cells):
        return from_arrow(name, cells)
    values, text = numbers(cells, name), pc.utf8_trim_whitespace(cells)
    text = pc.if_else(pc.is_in(text, _BLANKS), None, text)
    if 2 * np.isfinite(values).sum() >= len(text) - text.null_count:
        return Variable(name, values)
    return labelled(name, np.array(text.to_pylist(), object))


def _is_mostly_empty(variable: Variable) -> bool:
    return variable.values is not None and 2 * is_missing(variable).sum() >= len(variable.values)


def _on_rows(variable: Variable, rows: np.ndarray) -> Variable:
    values = np.asarray(variable.values)[rows]
    return (
        Variable(variable.name, values)
        if variable.levels is None
        else labelled(variable.name, values, variable.levels)
    )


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
    empty = [variable.name for variable in read if _is_mostly_empty(variable)]
    variables, notes = usable([v for v in read if v.name not in empty], checks_numbers=not predictors)
    if empty:
        notes.append(f"Left out, as mostly empty: {listed(empty)}.")
    if predictors and notes:
        problems.add(" ".join(["--predictors names columns that cannot be used.", *notes]))
    elif not variables and len(read) == len(wanted):
        problems.add(" ".join(["the table has no column to predict the response from.", *notes]))
    if problems:
        raise problems.error()

    missing = np.array([is_missing(variable) for variable in (response, *variables)])
    complete = np.asarray(~missing.any(0))
    if not complete.all():
        gaps = listed([v.name for v, rows in zip((response, *variables), missing, strict=True) if rows.any()])
        if complete.sum() < 2:
            raise ValueError(f"too few rows are complete: values are missing in {gaps}; see --exclude")
        notes.append(f"Left out {(~complete).sum():,} of {len(y):,} rows that lack a value in {gaps}.")
    if complete[-1] and ends_in_total(cells.column(0)) and np.isclose(y[-1], np.nansum(y[:-1]), rtol=1e-3):
        complete[-1] = False
        notes.append("Left out the last row, which holds totals.")
    candidates = code([_on_rows(variable, complete) for variable in variables], fit_intercept)
    return candidates, y[complete], notes

"""From a user's X to a matrix of numbers: categories become indicators, and identifiers are left out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxposi.inference.eager_arguments import eager_array, without_frame
from jaxposi.inference.text_table import describe_look_alikes, listed
from jaxposi.model.frame_columns import Labels, declared_levels, is_frame, named_columns, read_column

_MOST_INDICATOR_VALUES = 2 * 10**8
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])id|^(index|row|rownames|unnamed: 0))$|[a-z]I[dD]$|^(?i:id)[\W_]")


class Variable(NamedTuple):
    """A column as the user gave it."""

    name: str
    values: np.ndarray  # numbers, or positions among the levels; NaN where missing
    levels: tuple[str, ...] | None = None

    def is_missing(self) -> np.ndarray:
        return ~np.isfinite(self.values)

    def present_levels(self) -> tuple[str, ...] | None:
        if self.levels is None:
            return None
        return tuple(self.levels[int(position)] for position in np.unique(self.values[~self.is_missing()]))

    def is_identifier(self) -> bool:
        present = self.values[~self.is_missing()]
        if self.levels is not None:
            return len(np.unique(present)) > max(len(present) / 2, 2)
        # Distinct whole numbers may well be measurements, so the name must agree.
        is_named = bool(_IDENTIFIER_NAME.search(self.name))
        return is_named and (present % 1 == 0).all() and len(np.unique(present)) == len(present)


class Coding(NamedTuple):
    """How a variable became columns of the matrix."""

    name: str
    levels: tuple[str, ...] | None = None
    has_reference: bool = True  # whether the first level goes without an indicator

    def column_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[self.has_reference :]]

    def encode(self, variable: Variable | None) -> np.ndarray:
        """The variable's columns. It must have no missing value."""
        if variable is None or (variable.levels and not self.levels):
            expected = "categories" if self.levels else "numbers"
            raise ValueError(f"X's column {self.name!r} must hold {expected}, as it did in the fit")
        if self.levels is None:
            return variable.values[:, None]
        from sklearn.preprocessing import OneHotEncoder

        values, codes = np.unique(variable.values, return_inverse=True)
        # New rows may give as numbers a category whose labels are numbers.
        labels = variable.present_levels() or [
            short if (short := f"{value:.15g}") in self.levels else str(value) for value in values
        ]
        if unseen := sorted(set(labels) - set(self.levels)):
            raise ValueError(f"X's column {self.name!r} holds {listed(unseen)}, which the fit did not see")
        encoder = OneHotEncoder(categories=[list(self.levels)], drop="first" if self.has_reference else None)
        return encoder.fit_transform(np.array(labels, object)[:, None])[codes].toarray()


class Candidates(NamedTuple):
    """The columns to select from, and notes on how they were made."""

    matrix: np.ndarray
    codings: tuple[Coding, ...]
    notes: tuple[str, ...] = ()


def column_names(codings: Sequence[Coding]) -> list[str]:
    return [name for coding in codings for name in coding.column_names()]


def read_variable(name: str, column: Any) -> Variable | None:
    """None if the column holds neither numbers nor categories, as with dates."""
    try:
        read = read_column(column, name)
    except ValueError:
        return None
    if not isinstance(read, Labels):
        return Variable(name, read)
    if (order := declared_levels(column)) is None:
        order = sorted((level for level in read.levels if level is not None), key=str)
        if any(isinstance(level, bytes) for level in order):
            return None
        # Booleans, and numbers held as text. Python would also read a label like 2020_01 as a number.
        if not any("_" in str(level) for level in order):
            with suppress(ValueError):
                return Variable(name, np.array(read.levels, float)[read.codes])
        if not all(isinstance(level, str) for level in order):
            raise ValueError(f"X's column {name!r} must hold either numbers or text, but holds both")
    positions = {level: position for position, level in enumerate(order)}
    values = np.array([positions.get(level, np.nan) for level in read.levels], float)[read.codes]
    return Variable(name, values, tuple(map(str, order)))


def read_variables(frame: Any) -> list[tuple[str, Variable | None]]:
    return [(str(name), read_variable(str(name), column)) for name, column in named_columns(frame)]


def possible_predictors(
    named: Sequence[tuple[str, Variable | None]], checks_numbers: bool = True
) -> tuple[list[Variable], list[str]]:
    """The variables to code, and notes on the rest. Numbers count as identifiers only if checked."""
    kept, left_out = [], dict[str, list[str]]()
    for name, variable in named:
        if variable is None:
            left_out.setdefault("neither numbers nor categories", []).append(name)
        elif (checks_numbers or variable.levels) and variable.is_identifier():
            left_out.setdefault("identifiers", []).append(name)
        else:
            kept.append(variable)
    return kept, [f"Left out, as {reason}: {listed(names)}." for reason, names in left_out.items()]


def check_complete(variables: Sequence[Variable]) -> None:
    gaps = {variable.name: np.flatnonzero(variable.is_missing()) for variable in variables}
    if places := [
        f"{name!r} ({len(at):,}, the first in row {at[0]})" for name, at in gaps.items() if len(at)
    ]:
        raise ValueError(
            f"X must not hold NaN, missing or infinite values, as it does in {listed(places, str)}"
        )


def treatment_coding(
    variables: Sequence[Variable], fit_intercept: bool, notes: Sequence[str] = ()
) -> Candidates:
    """As in R: without an intercept, the first category keeps all of its levels."""
    if not variables:
        raise ValueError(" ".join(["X has no column to predict from.", *notes]))
    first = next((variable for variable in variables if variable.levels), None)
    codings = tuple(
        Coding(v.name, v.present_levels(), bool(fit_intercept) or v is not first) for v in variables
    )
    counts = {coding.name: len(coding.levels) for coding in codings if coding.levels}
    if sum(counts.values()) * len(variables[0].values) > _MOST_INDICATOR_VALUES:
        raise ValueError(
            f"X's column {max(counts, key=counts.__getitem__)!r} has too many categories to code: "
            "leave it out, or merge the rare ones"
        )
    if references := [f"{c.name}[{c.levels[0]}]" for c in codings if c.levels and c.has_reference]:
        notes = [*notes, f"Categories are compared with {listed(references)}, and any level not selected."]
    notes = [*notes, *describe_look_alikes((coding.name, coding.levels) for coding in codings)]
    return Candidates(np.hstack(list(map(Coding.encode, codings, variables))), codings, tuple(notes))


def read_candidates(X: Any, fit_intercept: bool) -> Candidates:
    """From a data frame, one of its columns, or an array."""
    if isinstance(X, Candidates):
        return X
    if not is_frame(X) and hasattr(X, "to_frame"):
        X = X.to_frame(X.name or "x0")
    if is_frame(X) and 0 not in X.shape:
        variables, notes = possible_predictors(read_variables(X))
        check_complete(variables)
        return treatment_coding(variables, fit_intercept, notes)
    matrix = eager_array(without_frame(X), "X", finite=False)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"X must be a matrix with at least one row and column, not of shape {matrix.shape}")
    check_complete([Variable(f"x{j}", matrix[:, j]) for j in np.flatnonzero(~np.isfinite(matrix).all(0))])
    return Candidates(matrix, tuple(Coding(f"x{index}") for index in range(matrix.shape[1])))

"""A data frame's columns as numbers: indicators for categories, and identifiers left out."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_INDICATOR_VALUES = 2 * 10**8
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])id|^(index|row|rownames|unnamed: 0))$|[a-z]I[dD]$|^(?i:id)[\W_]")


class Variable(NamedTuple):
    """A column as the user gave it."""

    name: str
    values: np.ndarray | None  # floats with NaN, or labels with None; None if it holds neither
    levels: tuple[str, ...] | None = None  # the labels that occur, in order


class Term(NamedTuple):
    """How a variable was coded."""

    name: str
    levels: tuple[str, ...] | None = None
    has_reference: bool = True  # whether the first level goes without an indicator

    def column_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[self.has_reference :]]


class Candidates(NamedTuple):
    """The columns to select from, and notes on how they were made."""

    matrix: np.ndarray
    terms: tuple[Term, ...]
    notes: tuple[str, ...] = ()


def column_names(terms: Sequence[Term]) -> list[str]:
    return [name for term in terms for name in term.column_names()]


def quoted(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def labelled(name: str, labels: np.ndarray, order: Sequence[str] | None = None) -> Variable:
    present = set(labels) - {None}
    return Variable(name, labels, tuple(level for level in order or sorted(present) if level in present))


def from_arrow(name: str, column: Any) -> Variable:
    import pyarrow as pa

    column = pa.chunked_array([column] if isinstance(column, pa.Array) else column).combine_chunks()
    if pa.types.is_dictionary(column.type):
        order = [str(level) for level in column.dictionary.to_pylist()]
        labels = np.array([*order, None], object)[column.indices.cast("int64").fill_null(-1).to_numpy()]
        return labelled(name, labels, order)
    if not pa.types.is_temporal(column.type):
        try:
            return Variable(name, column.cast("float64", safe=False).to_numpy(zero_copy_only=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if column.type in (pa.string(), pa.large_string(), pa.string_view()):
                return labelled(name, np.array(column.to_pylist(), object))
    return Variable(name, None)


def is_missing(variable: Variable) -> np.ndarray:
    values = np.asarray(variable.values)
    return ~np.isfinite(values) if variable.levels is None else values == None  # noqa: E711


def _is_identifier(variable: Variable) -> bool:
    present = np.asarray(variable.values)[~is_missing(variable)]
    if variable.levels is not None:
        return len(variable.levels) > max(len(present) / 2, 2)
    # Distinct whole numbers may well be measurements, so the name must agree.
    is_named = bool(_IDENTIFIER_NAME.search(variable.name))
    return is_named and (present % 1 == 0).all() and len(np.unique(present)) == len(present)


def usable(variables: Sequence[Variable], checks_numbers: bool = True) -> tuple[list[Variable], list[str]]:
    """The possible predictors, and notes on the rest. Numbers count as identifiers only if checked."""
    kept, left_out = [], dict[str, list[str]]()
    for variable in variables:
        if variable.values is None:
            left_out.setdefault("neither numbers nor categories", []).append(variable.name)
        elif (checks_numbers or variable.levels) and _is_identifier(variable):
            left_out.setdefault("identifiers", []).append(variable.name)
        else:
            kept.append(variable)
    return kept, [f"Left out, as {reason}: {quoted(names)}." for reason, names in left_out.items()]


def encode(variable: Variable, term: Term) -> np.ndarray:
    """The variable's columns. It must have no missing value."""
    if variable.values is None or (variable.levels and not term.levels):
        expected = "categories" if term.levels else "numbers"
        raise ValueError(f"X's column {term.name!r} must hold {expected}, as it did in the fit")
    values = variable.values[:, None]
    if term.levels is None:
        return values
    from sklearn.preprocessing import OneHotEncoder

    if variable.levels is None:  # a category whose labels are numbers
        whole = np.char.mod("%.15g", values)
        values = np.where(np.isin(whole, term.levels), whole, values.astype(str)).astype(object)
    if unseen := sorted(set(values[:, 0]) - set(term.levels)):
        raise ValueError(f"X's column {term.name!r} holds {quoted(unseen)}, which the fit did not see")
    encoder = OneHotEncoder(categories=[list(term.levels)], drop="first" if term.has_reference else None)
    return encoder.fit_transform(values).toarray()


def code(variables: Sequence[Variable], fit_intercept: bool, notes: Sequence[str] = ()) -> Candidates:
    """Treatment coding, as in R: without an intercept, the first category keeps all of its levels."""
    if not variables:
        raise ValueError(" ".join(["X has no column to predict from.", *notes]))
    categories = [variable for variable in variables if variable.levels]
    sizes = {
        variable.name: len(np.asarray(variable.values)) * len(variable.levels or ())
        for variable in categories
    }
    if sum(sizes.values()) > _MOST_INDICATOR_VALUES:
        raise ValueError(
            f"X's column {max(sizes, key=sizes.__getitem__)!r} has too many categories to code: "
            "leave it out, or merge the rare ones"
        )
    whole = categories[0] if categories and not fit_intercept else None
    terms = tuple(Term(variable.name, variable.levels, variable is not whole) for variable in variables)
    references = [f"{term.name}[{term.levels[0]}]" for term in terms if term.levels and term.has_reference]
    if references:
        notes = [*notes, f"Categories are compared with {quoted(references)}, and any level not selected."]
    return Candidates(np.hstack(list(map(encode, variables, terms))), terms, tuple(notes))

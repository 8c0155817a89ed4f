"""The columns of a pandas or Polars data frame, or of an Arrow table, as numbers or as labels."""

from typing import Any, NamedTuple

import numpy as np

from jaxposi.numerics.arguments import as_array


class Labels(NamedTuple):
    """A column that does not hold numbers."""

    levels: list[Any]  # the distinct cells in order of appearance, with None for a missing one
    codes: np.ndarray  # each row's position among them


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def named_columns(frame: Any) -> list[tuple[Any, Any]]:
    """Each column with its name. In pandas two may share a name."""
    if hasattr(frame, "items"):
        return list(frame.items())
    return [(name, frame[name]) for name in getattr(frame, "column_names", frame.columns)]


def is_missing_cell(cell: Any) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def declared_levels(column: Any) -> list[Any] | None:
    """The levels of a column whose type is categorical, in their declared order. None for any other."""
    if hasattr(getattr(column, "type", None), "index_type"):  # an Arrow dictionary
        chunks = getattr(column, "chunks", [column])
        return list(dict.fromkeys(level for chunk in chunks for level in chunk.dictionary.to_pylist()))
    if not str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum", "dictionary")):
        return None
    if hasattr(column, "to_arrow"):
        return declared_levels(column.to_arrow())
    if hasattr(column.dtype, "categories"):
        return list(column.dtype.categories)
    return declared_levels(column.array.__arrow_array__())


def read_column(column: Any, name: str) -> np.ndarray | Labels:
    """Text, booleans and declared categories as labels, and numbers as floats with NaN where missing.

    Raises `ValueError` for any other type. `name` starts its message.
    """
    values, is_categorical = np.asarray(column), declared_levels(column) is not None
    refusal = ValueError(f"{name} must be one column of real numbers or of labels")
    if values.ndim > 1 or (values.dtype.kind in "cmM" and not is_categorical):
        raise refusal
    if values.dtype.kind in "fiu" and not is_categorical:
        return values.astype(float)
    cells = column.to_pylist() if hasattr(column, "to_pylist") else values.ravel().tolist()
    try:
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:  # a cell holds a list or the like
        raise refusal from None
    codes = np.array([positions[cell] for cell in cells], int).reshape(values.shape)
    levels = [None if is_missing_cell(cell) else cell for cell in positions]
    if is_categorical or any(isinstance(level, str | bytes | bool | np.bool_) for level in levels):
        return Labels(levels, codes)
    return as_array([np.nan if level is None else level for level in levels], name)[codes] * 1.0

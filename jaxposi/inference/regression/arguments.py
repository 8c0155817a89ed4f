"""A user's X, y and key, checked and brought to the host."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxposi.inference.eager_arguments import eager_array, whole_number, without_frame
from jaxposi.inference.regression.coding import (
    Candidates,
    Term,
    Variable,
    code,
    from_arrow,
    is_missing,
    usable,
)

_MOST_LISTED = 20


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def read_variables(X: Any) -> list[Variable]:
    """The columns of a pandas or Polars data frame, or of an Arrow table."""
    import pyarrow as pa

    def read(name: Any, column: Any) -> Variable:
        if getattr(getattr(column, "dtype", None), "kind", "O") in "fiub":
            return Variable(str(name), column.to_numpy(float, na_value=np.nan))
        try:
            if hasattr(column, "to_arrow"):
                column = column.to_arrow()
            return from_arrow(str(name), column if isinstance(column, pa.ChunkedArray) else pa.array(column))
        except pa.ArrowException as error:
            raise ValueError(f"X's column {name!r} must hold either numbers or text: {error}") from None

    if hasattr(X, "items"):
        return [read(*item) for item in X.items()]
    return [read(name, X[name]) for name in getattr(X, "column_names", X.columns)]


def check_complete(variables: Sequence[Variable]) -> None:
    gaps = {variable.name: np.flatnonzero(is_missing(variable)) for variable in variables}
    places = [f"{name!r} ({len(at):,}, the first in row {at[0]})" for name, at in gaps.items() if len(at)]
    if len(places) > _MOST_LISTED:
        places[_MOST_LISTED:] = [f"and {len(places) - _MOST_LISTED:,} more columns"]
    if places:
        raise ValueError(
            f"X must not hold NaN, missing or infinite values, as it does in {', '.join(places)}"
        )


def read_candidates(X: Any, fit_intercept: bool) -> Candidates:
    if isinstance(X, Candidates):
        return X
    if not is_frame(X) and hasattr(X, "to_frame"):
        X = X.to_frame(X.name or "x0")
    if is_frame(X) and 0 not in X.shape:
        variables, notes = usable(read_variables(X))
        check_complete(variables)
        return code(variables, fit_intercept, notes)
    matrix = eager_array(without_frame(X), "X", finite=False)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"X must be a matrix with at least one row and column, not of shape {matrix.shape}")
    check_complete([Variable(f"x{j}", matrix[:, j]) for j in np.flatnonzero(~np.isfinite(matrix).all(0))])
    return Candidates(matrix, tuple(Term(f"x{index}") for index in range(matrix.shape[1])))


def read_response(y: Any, rows: int | None) -> np.ndarray:
    y = eager_array(without_frame(y), "y")
    if rows is not None and y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one value for each of X's {rows} rows, but has shape {y.shape}")
    return y.ravel()


def read_seed(key: Any) -> tuple[int, ...]:
    if isinstance(key, jax.Array) and (
        jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape == (2,)
    ):
        return tuple(int(word) for word in eager_array(jax.random.key_data(key), "key").ravel())
    return (0 if key is None else whole_number(key, "key", 0),)


class Problems:
    """Gathers what is wrong with a call, so that one error can say it all."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or None if it refuses its arguments."""
        try:
            return function(*arguments)
        except ValueError as error:
            self.add(str(error))
            return None

    def __bool__(self) -> bool:
        return bool(self._messages)

    def error(self) -> ValueError:
        first, *others = self._messages
        heading = [f"{len(self._messages)} things must change:"] if others else []
        return ValueError("\n- ".join([*heading, first, *others]))

"""A user's X, y and key, checked and brought to the host."""

from typing import Any

import jax
import numpy as np

from jaxposi.inference.eager_arguments import eager_array, whole_number, without_frame


def read_matrix(X: Any) -> tuple[np.ndarray, list[str]]:
    """An array or a data frame as finite float64, and its column names."""
    names = [str(name) for name in getattr(X, "columns", ())]
    try:
        matrix = eager_array(without_frame(X), "X", finite=False)
    except ValueError:
        for label in getattr(X, "columns", ()):
            eager_array(X[label], f"X's column {label!r}", finite=False)
        raise
    if matrix.ndim == 1:
        matrix, names = matrix[:, None], [str(getattr(X, "name", None) or "x0")]
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"X must be a matrix with at least one row and column, not of shape {matrix.shape}")
    names = names or [f"x{index}" for index in range(matrix.shape[1])]
    for index in np.flatnonzero(~np.isfinite(matrix).all(0))[:1]:
        eager_array(matrix[:, index], f"X's column {names[index]!r}")
    return matrix, names


def read_response(y: Any, rows: int) -> np.ndarray:
    y = eager_array(without_frame(y), "y")
    if y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one value for each of X's {rows} rows, but has shape {y.shape}")
    return y.ravel()


def read_key(key: Any) -> np.random.Generator:
    if isinstance(key, jax.Array) and (
        jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape == (2,)
    ):
        return np.random.default_rng(eager_array(jax.random.key_data(key), "key").astype(np.uint32).ravel())
    return np.random.default_rng(0 if key is None else whole_number(key, "key", 0))

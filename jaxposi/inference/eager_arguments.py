"""Checks on the arguments of eager functions, whose work depends on the values they are given."""

from typing import Any

import jax
import numpy as np

from jaxposi.numerics.arguments import as_array


def without_frame(value: Any) -> Any:
    """A data frame's values, for an argument that may be one."""
    if not hasattr(value, "columns"):
        return value
    return value.to_numpy() if hasattr(value, "to_numpy") else np.asarray(value)


def eager_array(value: Any, name: str, *, ndim: int | None = None, finite: bool = True) -> np.ndarray:
    """`value` as a float64 array on the host."""
    array = as_array(value, name)
    if isinstance(array, jax.core.Tracer):
        raise ValueError(f"{name} is traced, but this function is eager: call it outside jit, vmap and grad")
    array = np.asarray(array, float)
    if ndim is not None and array.ndim != ndim:
        expected = ("one number", "a vector", "a matrix")[ndim]
        raise ValueError(f"{name} must be {expected}, not of shape {array.shape}")
    if finite and not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        place = f" ({len(bad):,} in all, the first at {bad[0].tolist()})" if array.ndim else ""
        raise ValueError(f"{name} must not hold NaN or infinite values{place}")
    return array


def fraction(value: Any, name: str) -> float:
    number = float(eager_array(value, name, ndim=0))
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {number:g}")
    return number


def whole_number(value: Any, name: str, least: int = 1) -> int:
    number = float(eager_array(value, name, ndim=0))
    if number < least or number != int(number):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {number:g}")
    return int(number)


def degrees_of_freedom(df: Any) -> float:
    """`None` stands for a known variance, which has infinitely many."""
    number = np.inf if df is None else float(eager_array(df, "df", ndim=0, finite=False))
    if not number > 0:
        raise ValueError(f"df must be positive, or None for a known variance, not {number:g}")
    return number

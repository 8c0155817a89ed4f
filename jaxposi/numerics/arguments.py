"""Turns a caller's arguments into arrays, and checks what can be known of them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.precision import Array, uses_jax

_broadcast_shapes = functools.lru_cache(256)(np.broadcast_shapes)


def as_array(value: Any, name: str) -> Array:
    """`value` as a real array. JAX values stay in JAX, and large NumPy arrays are not copied."""
    if isinstance(value, list | tuple) and uses_jax(value):
        value = jnp.asarray(value)
    if hasattr(value, "columns"):
        # It would broadcast against a column into a square, and in silence.
        raise ValueError(f"{name} is a data frame: pass one of its columns, or .to_numpy() for a matrix")
    if not isinstance(value, jax.Array):
        try:
            if np.ma.isMaskedArray(value):
                value = np.ma.filled(value.astype(float), np.nan)
            if value is None:
                raise TypeError("got None")
            # A pandas column of objects marks gaps with pd.NA, which NumPy cannot convert.
            value = np.asarray(
                value.where(value.notna(), np.nan)
                if hasattr(value, "notna") and value.dtypes is np.dtype(object)
                else value
            )
            if value.dtype.kind not in "fiubcmM":
                value = value.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a number or an array of numbers: {error}") from None
    if value.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def as_probability(value: Any, name: str) -> Array:
    """A NaN among many marks a missing value, but a lone one is a mistake."""
    value = as_array(value, name)
    if is_known_true((value < 0) | (value > 1) | (value != value) & (value.ndim == 0)):
        raise ValueError(f"{name} must lie between 0 and 1")
    return value


def broadcast_shape(**arrays: Any) -> tuple[int, ...]:
    """The shape that all the named arrays (or pytrees of arrays) broadcast to."""
    try:
        return _broadcast_shapes(*{np.shape(leaf) for leaf in jax.tree.leaves(list(arrays.values()))})
    except ValueError:
        shapes = [f"{name} {np.shape(x)}" for name, tree in arrays.items() for x in jax.tree.leaves(tree)]
        raise ValueError(f"these shapes do not broadcast: {', '.join(shapes)}") from None


def is_known_true(condition: Array) -> bool:
    """Whether any entry is true. False for a traced condition, whose value nobody knows yet."""
    found = condition.any()
    if not isinstance(found, jax.Array):
        return bool(found)
    return not isinstance(found, jax.core.Tracer) and bool(jax.device_get(found))

"""Chebyshev interpolation in one variable, on [-1, 1]."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev

from jaxposi.numerics.precision import Array


def nodes(count: int) -> np.ndarray:
    """The extreme points, ends included, in rising order."""
    return chebyshev.chebpts2(count)


@functools.cache
def _to_series(count: int) -> np.ndarray:
    return np.linalg.inv(chebyshev.chebvander(nodes(count), count - 1))


def _apply(matrix: np.ndarray, values: Array) -> Array:
    return jnp.tensordot(jnp.asarray(matrix, values.dtype), values, 1, precision=lax.Precision.HIGHEST)


def interpolate(values: Array, x: Array) -> Array:
    """The polynomial through `values` (along the leading axis) at x, by Clenshaw's recurrence."""
    series = _apply(_to_series(len(values)), values - values[0])
    zero = jnp.zeros_like(series[0] * x)
    (first, second), _ = lax.scan(
        lambda pair, term: ((2 * x * pair[0] - pair[1] + term, pair[0]), None),
        (zero, zero),
        series[1:],
        reverse=True,
    )
    return values[0] + (x * first - second + series[0])


def interpolation_error(values: Array) -> Array:
    """An estimate of `interpolate`'s error: the size of the two highest terms."""
    return jnp.abs(_apply(_to_series(len(values))[-2:], values - values[0])).sum(0)

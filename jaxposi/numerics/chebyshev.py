"""Chebyshev interpolation in one variable, on [-1, 1]."""

import functools

import numpy as np
from numpy.polynomial import chebyshev

from jaxposi.numerics.precision import Array, array_module, constant, product

_PLACES_AT_ONCE = 2**12


@functools.cache
def nodes(count: int) -> np.ndarray:
    """The extreme points, ends included, in rising order."""
    return chebyshev.chebpts2(count)


@functools.cache
def _to_series(count: int) -> np.ndarray:
    return np.linalg.inv(chebyshev.chebvander(nodes(count), count - 1))


@functools.cache
def to_powers(count: int) -> np.ndarray:
    """The matrix from Chebyshev coefficients to those of the powers of x."""
    return np.array([np.pad(chebyshev.cheb2poly([0] * n + [1]), (0, count - n - 1)) for n in range(count)]).T


@functools.cache
def to_powers_and_next(count: int) -> np.ndarray:
    """From values at `count + 1` nodes to the powers of the first `count` terms, and the last term."""
    series = _to_series(count + 1)
    return np.vstack([to_powers(count) @ series[:count], series[count]])


def series_through(values: Array) -> Array:
    """The Chebyshev coefficients of the polynomial through `values` at the `nodes`, along the last axis."""
    count, first = values.shape[-1], values[..., :1]
    # Taking out the first value keeps a constant exact, and spares float32 a large offset.
    series = product((values - first).reshape(-1, count), constant(_to_series(count).T, values))
    series = series.reshape(values.shape)
    return array_module(values).concatenate([series[..., :1] + first, series[..., 1:]], axis=-1)


def evaluate(series: Array, x: Array) -> Array:
    """Clenshaw's recurrence. The coefficients lie along the first axis."""
    first = second = 0 * x
    twice = 2 * x
    for index in range(len(series) - 1, 0, -1):
        first, second = twice * first - second + series[index], first
    return x * first - second + series[0]


@functools.cache
def _to_derivative(count: int) -> np.ndarray:
    return chebyshev.chebder(np.eye(count))


def derivative(series: Array) -> Array:
    """The series of the derivative. The coefficients lie along the first axis."""
    return product(constant(_to_derivative(len(series)), series), series)


def points_between(starts: Array, stops: Array, count: int) -> Array:
    """The `nodes` of each panel: shape (panels, count)."""
    x = constant(nodes(count), starts)[None]
    return (starts[:, None] * (1 - x) + stops[:, None] * (1 + x)) / 2


def error_of(series: Array) -> Array:
    """An estimate of a polynomial's error: the size of its two highest terms, along the last axis."""
    return abs(series[..., -2:]).sum(-1)


@functools.cache
def _basis_at_nodes(terms: int, count: int) -> np.ndarray:
    return chebyshev.chebvander(nodes(count), terms - 1).T


def on_finer_nodes(series: Array, factor: int) -> Array:
    """The values of each line's polynomial on `nodes` of which every `factor`-th is one of its own."""
    terms = series.shape[1]
    return product(series, constant(_basis_at_nodes(terms, factor * (terms - 1) + 1), series))


def evaluate_panels(edges: Array, series: Array, places: Array) -> tuple[Array, Array]:
    """Their values at these places, and each place's panel. `series` is (functions, panels, terms)."""
    xp, panel = array_module(places), (places[None] >= edges[1:-1, None]).sum(0)
    x = (2 * places - (edges[:-1] + edges[1:])[panel]) / (edges[1:] - edges[:-1])[panel]
    if xp is not np:
        return evaluate(xp.take(series.transpose(2, 0, 1), panel, axis=2), x[None]), panel
    # NumPy fuses nothing, so it is quicker with a matrix product, on as many places as its cache holds.
    values = np.empty((len(series), len(x)))
    for start in range(0, len(x), _PLACES_AT_ONCE):
        part = slice(start, start + _PLACES_AT_ONCE)
        on_each = series @ chebyshev.chebvander(x[part], series.shape[2] - 1).T
        values[:, part] = on_each[:, panel[part], np.arange(on_each.shape[2])]
    return values, panel

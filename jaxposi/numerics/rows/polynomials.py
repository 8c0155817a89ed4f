"""Polynomials of bounded total degree on the cube [-1, 1]^d: how to sample, fit and evaluate them.

A polynomial is stored as four, one for each parity in its first two variables. The four have the
same terms, so they are evaluated side by side in the lanes of a vector register.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jaxposi.numerics.chebyshev import to_powers
from jaxposi.numerics.precision import Array

DEGREE = 9


class Stencil(NamedTuple):
    """Sample points, and the matrices that turn the values there into a polynomial.

    Attributes:
        points: Shape (dimensions, points).
        to_chebyshev: From values to Chebyshev coefficients, up to two degrees more than are kept.
        to_terms: From those to monomial coefficients, of shape (terms, lanes, coefficients).
        error_shares: Shape (coefficients, dimensions). Each axis's share in each coefficient that the
            polynomial leaves out. Their sizes add up to an estimate of its error.
    """

    points: np.ndarray
    to_chebyshev: np.ndarray
    to_terms: np.ndarray
    error_shares: np.ndarray


def _steps(dimensions: int) -> list[int]:
    """The power of each variable that the lanes are polynomials in."""
    return [2, 2, 1][:dimensions]


def _lanes(dimensions: int) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, _steps(dimensions))))


def _terms(steps: list[int], degree: int) -> Iterator[tuple[int, ...]]:
    """Each term's powers, in the order that Horner's rule needs them."""
    if not steps:
        yield ()
        return
    for power in range(degree - degree % steps[0], -1, -steps[0]):
        for rest in _terms(steps[1:], degree - power):
            yield (power, *rest)


@functools.cache
def stencil(dimensions: int) -> Stencil:
    from scipy.linalg import qr

    powers = np.array(list(_terms([1] * dimensions, DEGREE + 2)))
    grid = np.array(list(itertools.product(chebyshev.chebpts2(DEGREE + 3), repeat=dimensions)))
    basis = np.cos(powers * np.arccos(grid[:, None])).prod(-1)
    # Pivoted QR picks one well-spread point per term (approximate Fekete points), corners first.
    chosen = qr(basis.T, pivoting=True, mode="r")[1][: len(powers)]

    monomials = to_powers(DEGREE + 3).T
    stored = np.array(list(_terms(_steps(dimensions), DEGREE)))[:, None] + np.array(_lanes(dimensions))
    kept = (powers == stored[:, :, None]).all(-1).any((0, 1))
    to_terms = monomials[powers, stored[:, :, None]].prod(-1) * kept
    shares = powers / np.maximum(powers.sum(1), 1)[:, None] * ~kept[:, None]
    return Stencil(grid[chosen].T, np.linalg.inv(basis[chosen]), to_terms, shares)


def evaluate_lanes(coefficient: Callable[[int], Array], point: list[Array]) -> Array:
    """Horner's rule on `coefficient(term)`, each of shape (rows, polynomials * lanes)."""
    steps, term = _steps(len(point)), itertools.count()
    variables = [(x**step)[:, None] for x, step in zip(point, steps, strict=True)]

    def horner(axis: int, degree: int) -> Array:
        if axis == len(point):
            return coefficient(next(term))
        parts = [horner(axis + 1, degree - power) for (power,) in _terms(steps[axis : axis + 1], degree)]
        return functools.reduce(lambda total, part: total * variables[axis] + part, parts)

    return horner(0, DEGREE)


def join_lanes(lanes: Array, point: list[Array]) -> Array:
    """The polynomials' values, of shape (polynomials, rows), from the result of `evaluate_lanes`."""
    parts = list(lanes.reshape(len(lanes), -1, len(_lanes(len(point)))).T)
    for x in reversed(point[:2]):
        parts = [even + x * odd for even, odd in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]

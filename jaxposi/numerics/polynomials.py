"""Polynomials of bounded total degree on the cube [-1, 1]^d: where to sample, how to fit, how to evaluate."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jaxposi.numerics.precision import Array


class Stencil(NamedTuple):
    """Sample points, and matrices that act on the values there.

    Attributes:
        points: Shape (dimensions, points).
        to_coefficients: Gives the monomial coefficients, in the order that `horner` asks for them.
        to_dropped: Gives the Chebyshev coefficients of the next two degrees. The fit leaves these
            out, so their sizes add up to an estimate of its error.
        blame: Shape (dropped terms, dimensions): each axis's share in each dropped term.
    """

    points: np.ndarray
    to_coefficients: np.ndarray
    to_dropped: np.ndarray
    blame: np.ndarray


def _powers(dimensions: int, degree: int) -> np.ndarray:
    every = itertools.product(range(degree, -1, -1), repeat=dimensions)
    return np.array([powers for powers in every if sum(powers) <= degree])


@functools.cache
def stencil(dimensions: int, degree: int) -> Stencil:
    from scipy.linalg import qr

    powers = _powers(dimensions, degree + 2)
    grid = np.array(list(itertools.product(chebyshev.chebpts2(degree + 3), repeat=dimensions)))
    basis = np.cos(powers * np.arccos(grid[:, None])).prod(-1)
    # Pivoted QR picks one well-spread point per term (approximate Fekete points), corners first.
    chosen = qr(basis.T, pivoting=True, mode="r")[1][: len(powers)]
    to_chebyshev = np.linalg.inv(basis[chosen])

    kept = powers.sum(1) <= degree
    monomials = np.array(
        [np.pad(chebyshev.cheb2poly([0] * n + [1]), (0, degree - n)) for n in range(degree + 1)]
    )
    to_monomials = monomials[powers[kept][None], powers[kept][:, None]].prod(-1)
    dropped = powers[~kept]
    return Stencil(
        grid[chosen].T,
        to_monomials @ to_chebyshev[kept],
        to_chebyshev[~kept],
        dropped / dropped.sum(1)[:, None],
    )


def horner(next_coefficient: Callable[[], Array], point: list[Array], degree: int) -> Array:
    """The polynomial at `point`, taking its coefficients one at a time."""
    if not point:
        return next_coefficient()
    total = horner(next_coefficient, point[1:], 0)
    for power in range(degree - 1, -1, -1):
        total = total * point[0] + horner(next_coefficient, point[1:], degree - power)
    return total

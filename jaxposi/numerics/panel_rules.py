"""Gauss-Legendre panels that many integrals share, laid out from where the integrands are rough.

The same code runs on NumPy, with as many panels as it takes, and on JAX, with a fixed number.
"""

import functools
from typing import NamedTuple

import numpy as np
from jax import lax
from numpy.polynomial import legendre

from jaxposi.numerics.precision import Array, array_module, by_precision, constant, product
from jaxposi.numerics.quadrature import width_near_pole

# A pole on the Bernstein ellipse of this ratio costs an n-point panel 2.5 ** (-2 n): 3e-10 at 12
# points, and 4e-7 at 8. Such a panel is 2.5 - 1 / 2.5 = 2.1 times as wide as a pole above it is high.
_ELLIPSE = 2.5
_WIDTH_PER_HEIGHT = _ELLIPSE - 1 / _ELLIPSE
# A bell with standard deviation σ is as hard as a pole at this many σ. The panel's half width is then
# a = 2.3 σ, and its error about (a² e / 8 n) ** n: 1e-10 at 12 points, and 6e-6 at 8.
BELL_HEIGHT = 2.2


class Rough(NamedTuple):
    """Stretches of the line, along a leading axis, over which an integrand has poles at `height`."""

    start: Array
    stop: Array
    height: Array

    def join(self, start: Array, stop: Array, height: Array) -> "Rough":
        xp = array_module((self, start, stop, height))
        more = xp.broadcast_arrays(*(xp.asarray(x, self.start.dtype) for x in (start, stop, height)))
        return Rough(*(xp.concatenate([old, new.ravel()]) for old, new in zip(self, more, strict=True)))


def points_per_panel(like: Array) -> int:
    return by_precision(like, 12, 9)


@functools.cache
def _gauss(points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = legendre.leggauss(points)
    return nodes, weights, legendre.legvander(nodes, points - 1).T[-2:] * points


def edges_from_zero(rough: Rough, corners: Array, ends: Array, most: int) -> Array:
    """For each of `ends`, the edges of panels from zero towards it: shape (edges, ends).

    No panel holds one of the `corners`. There are at most `most`, so they may stop short of the end.
    JAX always gets that many, the spare ones empty.
    """
    xp = array_module((rough, ends))
    sign = xp.where(ends < 0, -1, 1).astype(ends.dtype)[:, None]
    start, stop = sign * rough.start[None], sign * rough.stop[None]
    start, stop, height = xp.minimum(start, stop), xp.maximum(start, stop), rough.height[None]
    corners, lengths = xp.concatenate([sign * corners[None], abs(ends)[:, None]], axis=1), abs(ends)

    def following(edge: Array) -> Array:
        left = edge[:, None]
        nearest = xp.minimum(xp.maximum(left + _WIDTH_PER_HEIGHT / 2 * height, start), stop)
        right = edge + width_near_pole(left, nearest, height, _ELLIPSE).min(1)
        return xp.minimum(xp.minimum(right, lengths), xp.where(corners > left, corners, np.inf).min(1))

    edges = [xp.zeros_like(ends)]
    if xp is not np:
        later = lax.scan(lambda edge, _: (following(edge),) * 2, edges[0], length=most)[1]
        return xp.concatenate([edges[0][None], later]) * sign.T
    while len(edges) <= most and (edges[-1] < lengths).any():
        edges.append(following(edges[-1]))
    return np.array(edges) * sign.T


def nodes_between(edges: Array) -> tuple[Array, Array]:
    """The nodes and weights of the panels between these edges, a panel after another."""
    nodes, weights, _ = (constant(x, edges)[None] for x in _gauss(points_per_panel(edges)))
    centre, half = (edges[1:, None] + edges[:-1, None]) / 2, (edges[1:, None] - edges[:-1, None]) / 2
    return (centre + half * nodes).ravel(), (abs(half) * weights).ravel()


def sum_and_error(terms: Array) -> tuple[Array, Array]:
    """The sum of weighted values along the first axis, and an estimate of its error.

    Gauss's rule has twice the order of the polynomial through its nodes. So a panel's relative error is
    about the square of that polynomial's two highest Legendre terms.
    """
    xp, points = array_module(terms), points_per_panel(terms)
    panels = terms.reshape(-1, points, terms.shape[1])
    highest = abs(product(constant(_gauss(points)[2], terms)[None], panels)).sum(1)
    size = abs(panels).sum(1)
    return terms.sum(0), (highest * xp.minimum(highest / xp.where(size > 0, size, 1), 1)).sum(0)

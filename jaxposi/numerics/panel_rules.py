"""Gauss-Legendre panels that many integrals share, laid out from where the integrands are rough.

There is no loop, and the same code runs on NumPy, with as many panels as it takes, and on JAX, with a
number that is fixed in advance.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxposi.numerics.precision import Array, array_module, by_precision, constant
from jaxposi.numerics.quadrature import panel_rule

# A pole on the Bernstein ellipse of ratio 2.5 costs an n-point panel 2.5 ** (-2 n): 3e-10 at 12 points,
# and 7e-8 at 9. For a pole at ± i h, those are the panels of this length in asinh(t / h).
_STEP = 2 * math.log((2.5 + 1) / (2.5 - 1))
# A bell with standard deviation σ is as hard as poles at this many σ. A panel's half width is then
# a = 2.3 σ, and its error about (a² e / 8 n) ** n: 1e-10 at 12 points, and 5e-7 at 9.
BELL_HEIGHT = 2.7
# Over a range of 1e7 heights, this many steps count the panels to within 6%.
_RUNGS, _RUNGS_FROM_ZERO = np.linspace(0, 1, 20), np.linspace(0, 1, 80)
MOST_PANELS = 2000


def bell_reach(like: Array) -> float:
    """The standard deviations beyond which a bell has under 1e-10 of its variance; 1e-6 in float32."""
    return by_precision(like, 7.1, 5.6)


class Rough(NamedTuple):
    """Stretches of the line over which an integrand has poles at `height`. The fields broadcast."""

    start: Array
    stop: Array
    height: Array


def points_per_panel(like: Array) -> int:
    return by_precision(like, 12, 9)


def _ladder(height: Array, length: Array, rungs: np.ndarray) -> Array:
    """Points from 0 to `length`, whose steps are in proportion to their distance from `-height`."""
    xp = array_module(length)
    return height * xp.expm1(xp.log1p(length / height) * constant(rungs, length))


def _counting_grid(rough: list[Rough], lower: Array | None, upper: Array) -> Array:
    """Rising points, one of them zero, that are close near each stretch and further apart away from it."""
    xp = array_module(upper)
    if lower is None:
        least = functools.reduce(xp.minimum, [each.height.min() for each in rough])
        return _ladder(least, upper, _RUNGS_FROM_ZERO)
    ladders = [constant(np.zeros(1), upper)]
    for start, stop, height in rough:
        offsets = _ladder(height, xp.maximum(xp.maximum(upper - stop, start - lower), 0), _RUNGS)
        ladders += [(start - offsets).ravel(), (stop + offsets).ravel()]
    return xp.sort(xp.clip(xp.concatenate(ladders), xp.minimum(lower, 0), xp.maximum(upper, 0)))


def panel_edges(
    rough: list[Rough], lower: Array | None, upper: Array, count: int | None
) -> tuple[Array, Array]:
    """The rising edges of `count` equally hard panels, or of as many as it takes; and how many it takes.

    Zero is always an edge, at the price of one more panel. If `lower` is None the panels start there,
    and no stretch may be much shorter than its distance from zero.
    """
    xp = array_module(upper)
    rough = [Rough(*(xp.asarray(x, upper.dtype).reshape(-1, 1) for x in each)) for each in rough]
    t = _counting_grid(rough, lower, upper)
    middle, length = (t[1:] + t[:-1]) / 2, t[1:] - t[:-1]
    squares = [
        (xp.maximum(xp.maximum(start - middle, middle - stop), 0) ** 2 + height * height).min(0)
        for start, stop, height in rough
    ]
    widths = _STEP * xp.sqrt(functools.reduce(xp.minimum, squares))
    reached = xp.cumsum(length / widths)
    count = count or (math.ceil(reached[-1]) if 0 < reached[-1] <= MOST_PANELS else 1)
    levels = reached[-1] * constant(np.arange(count + 1)[:, None] / count, t)
    # Lengths are added up outward from zero, which keeps the digits of the edges near it.
    ahead = (reached - levels) * widths
    covered = xp.minimum(xp.maximum(xp.where(middle > 0, length - ahead, ahead), 0), length)
    edges = xp.where(middle > 0, covered, -covered).sum(1)
    return edges if lower is None else xp.sort(xp.append(edges, 0 * upper)), reached[-1]


def nodes_between(edges: Array) -> tuple[Array, Array]:
    """The nodes and weights of the panels between rising edges. Every panel's first node comes first."""
    nodes, weights = panel_rule(edges[:-1], edges[1:], points_per_panel(edges))
    return nodes.ravel(), weights.ravel()

"""Trapezoid rules on a half line, with nodes one step apart except near the origin, where they crowd.

For a bell-shaped integrand they need fewer nodes than Gauss-Legendre panels do. The crowding comes from
a conformal map, and makes room for poles on the imaginary axis. The maps' constants are empirical, and
a test holds the rules to the panels within 1e-8.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special

BLOCK = 6
_NODES = 16 * BLOCK


class HalfLineRule(NamedTuple):
    """Nodes in blocks, with lengths in steps.

    Attributes:
        nodes: Shape (blocks, BLOCK).
        weights: Shape (blocks, 3, BLOCK), for the powers 0, 1 and 2 of the distance from a block's start.
        pole_height: How near the origin a pole on the imaginary axis may come.
        digits: The accuracy that the rule is made for.
    """

    nodes: np.ndarray
    weights: np.ndarray
    pole_height: float
    digits: float


def _in_blocks(nodes: np.ndarray, weights: np.ndarray, pole_height: float, digits: float) -> HalfLineRule:
    nodes, weights = nodes.reshape(-1, 1, BLOCK), weights.reshape(-1, 1, BLOCK)
    return HalfLineRule(
        nodes[:, 0], weights * (nodes - nodes[..., :1]) ** np.arange(3)[:, None], pole_height, digits
    )


@functools.cache
def even_rule(digits: float) -> HalfLineRule:
    """For an even integrand: the midpoint rule in u, with `t ∝ asinh(squeeze * sinh(u))`."""
    spacing, squeeze = 3.1 / digits, 0.15
    u = (np.arange(_NODES) + 0.5) * spacing
    x = squeeze * np.sinh(u)
    return _in_blocks(
        np.arcsinh(x) / spacing, squeeze * np.cosh(u) / np.hypot(1, x), squeeze / spacing, digits
    )


@functools.cache
def edge_rule(digits: float) -> HalfLineRule:
    """For an integrand that is cut off at the origin, with `t ∝ log(1 + squeeze * (cosh(u) - 1))`.

    The map is even, so the integrand in u is odd. Its trapezoid rule has nodes at the zeros of J₀.
    """
    spacing, squeeze = 3.5 / digits, 0.04
    zeros = scipy.special.jn_zeros(0, _NODES)
    u = zeros / np.pi * spacing
    x = squeeze * (np.cosh(u) - 1)
    weights = 2 / (np.pi * zeros * scipy.special.j1(zeros) ** 2) * squeeze * np.sinh(u) / (1 + x)
    return _in_blocks(np.log1p(x) / spacing, weights, 0.16 / spacing, digits)

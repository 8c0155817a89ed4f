"""Gauss-Legendre panels, laid end to end for many integrals at once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from jaxposi.numerics.loops import while_loop
from jaxposi.numerics.precision import Array, array_module, constant, contract, frozen

# Panels that grow by an eighth each cover 30 decades in this many steps.
MAX_PANELS = 600


@functools.cache
def _rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = legendre.leggauss(points)
    highest = legendre.legvander(nodes, points - 1).T[-2:] * points
    return nodes, weights * np.vstack([np.vander(nodes, 3, increasing=True).T, highest])


def panel_nodes(lower: Array, upper: Array, points: int) -> Array:
    """The nodes of each panel, along a new leading axis."""
    nodes = constant(_rule(points)[0], lower).reshape(-1, *[1] * lower.ndim)
    return (lower + upper) / 2 + (upper - lower) / 2 * nodes


def panel_rule(lower: Array, upper: Array, points: int) -> tuple[Array, Array]:
    """Those nodes, and their weights."""
    weights = constant(_rule(points)[1][0], lower).reshape(-1, *[1] * lower.ndim)
    return panel_nodes(lower, upper, points), (upper - lower) / 2 * weights


def panel_sums(values: Array) -> tuple[Array, Array, Array, Array]:
    """The integrals of f, xf and x²f over [-1, 1], and the size of f's two highest Legendre terms."""
    sums = contract(constant(_rule(len(values))[1], values), values)
    return sums[0], sums[1], sums[2], frozen(abs(sums[3]) + abs(sums[4]))


def analytic_error(roughness: Array, mass: Array) -> Array:
    """A panel's error when the integrand is analytic: Gauss's rule has twice the order of its terms."""
    return array_module(roughness).where(roughness < mass, roughness * (roughness / mass), roughness)


def error_of_terms(terms: Array) -> Array:
    """The same, from the values times their weights along the leading axis."""
    sums = _rule(len(terms))[1]
    return analytic_error(abs(contract(sums[3:] / sums[0], terms)).sum(0), abs(terms).sum(0))


def width_near_pole(start: Array, centre: Array, height: Array, ellipse: float = 1.95) -> Array:
    """The widest accurate panel from `start` upwards, for a function singular at `centre ± i height`.

    The pole is put on the Bernstein ellipse of that ratio. A simple pole then costs an n-point panel
    about `ellipse ** (-2 * n)`, which is 4e-11 at 18 points.
    """
    stretch = (ellipse + 1 / ellipse) / 2
    ahead = centre - start
    distance = array_module(ahead).sqrt(ahead * ahead + height * height)
    return (stretch * distance - ahead) * (2 / (stretch**2 - 1))


def integrate_adaptively(
    add_panel: Callable[[Any, Array, Array, Array], tuple[Any, Array | None]],
    total: Any,
    lower: Array,
    upper: Array,
    next_edge: Callable[[Any, Array], Array],
    is_negligible: Callable[[Any], Array] | None = None,
) -> tuple[Any, Array]:
    """Cover each `[lower, upper]` with panels, for as many steps as the hardest row needs.

    Only the outer edges carry derivatives. Forward-mode differentiation therefore gives the
    integral of the integrand's derivative plus the boundary terms, on the same nodes.

    Args:
        add_panel: `(total, left, right, forced) -> (total, error_ratio)`, which is the panel's
            error over the error allowed, or 0 if `forced`. A panel with a ratio above 1 is not added,
            and is tried again, shorter. A ratio of None accepts every panel.
        total: The empty sum.
        lower: Where each integral starts.
        upper: Where it ends.
        next_edge: `(total, left) -> right`, the furthest that a panel may reach.
        is_negligible: Says from the sum so far that the rest of a row's range can be left out.

    Returns:
        The sum, and whether each row reached its end.
    """
    xp = array_module(lower)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        total, left, share, count = state
        start = frozen(left)
        edge = frozen(next_edge(total, start))
        shortest = start + 16 * np.finfo(left.dtype).eps * abs(start)
        right = xp.maximum(xp.where(share < 1, start + share * (edge - start), edge), shortest)
        forced = (right == shortest) | ~(left < upper)
        right = xp.where(right < upper, right, upper)
        total, error_ratio = add_panel(total, left, right, forced)
        if error_ratio is None:
            return total, right, share, count + 1
        # The next panel takes a share of the widest allowed, steered by how close this one came.
        # These factors affect only the number of steps.
        refused, taken = error_ratio > 1, frozen(right - left) / (edge - start)
        grown = xp.minimum(share * xp.where(error_ratio < 1e-4, 2.5, 1), 1)
        share = xp.where(refused, taken * xp.where(error_ratio > 1e3, 0.35, 0.7), grown)
        left = xp.where(refused, left, right)
        if is_negligible is not None:
            left = xp.where(is_negligible(total), upper, left)
        return total, left, share, count + 1

    total, left, _, _ = while_loop(
        lambda state: (state[1] < upper).any() & (state[3] < MAX_PANELS),
        step,
        (total, lower, xp.ones_like(lower), 0),
    )
    return total, ~(left < upper)

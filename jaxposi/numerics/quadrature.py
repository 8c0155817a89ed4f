"""Gauss-Legendre panels, laid end to end for many integrals at once."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import legendre

from jaxposi.numerics.precision import Array

MAX_PANELS = 600

# A singularity on the ellipse with this ratio of axes sum to focal distance costs an n-point
# panel about ratio^(-2n): 4e-11 at 18 points.
_ELLIPSE = 1.95


@functools.cache
def _rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = legendre.leggauss(points)
    highest = legendre.legvander(nodes, points - 1).T[-2:] * points
    return nodes, weights * np.vstack([np.vander(nodes, 3, increasing=True).T, highest])


def panel_nodes(lower: Array, upper: Array, points: int) -> Array:
    """The nodes of each panel, along a new leading axis."""
    nodes = jnp.asarray(_rule(points)[0], lower.dtype).reshape(-1, *[1] * lower.ndim)
    return (lower + upper) / 2 + (upper - lower) / 2 * nodes


def panel_sums(values: Array) -> tuple[Array, Array, Array, Array]:
    """The integrals of f, xf and x²f over [-1, 1], and the size of f's two highest Legendre terms."""
    matrix = jnp.asarray(_rule(len(values))[1], values.dtype)
    sums = jnp.tensordot(matrix, values, 1, precision=lax.Precision.HIGHEST)
    return sums[0], sums[1], sums[2], lax.stop_gradient(jnp.abs(sums[3]) + jnp.abs(sums[4]))


def analytic_error(roughness: Array, mass: Array) -> Array:
    """A panel's error when the integrand is analytic: Gauss's rule has twice the order of its terms."""
    return jnp.where(roughness < mass, roughness * (roughness / mass), roughness)


def width_near_pole(start: Array, centre: Array, height: Array) -> Array:
    """The widest accurate panel from `start` upwards, for a function singular at `centre ± i height`."""
    stretch = (_ELLIPSE + 1 / _ELLIPSE) / 2
    ahead = centre - start
    return (stretch * jnp.sqrt(ahead * ahead + height * height) - ahead) * (2 / (stretch**2 - 1))


def march(
    add_panel: Callable[[Any, Array, Array, Array], tuple[Any, Array | None]],
    total: Any,
    lower: Array,
    upper: Array,
    next_edge: Callable[[Any, Array], Array],
    first_width: Array = jnp.inf,
    is_spent: Callable[[Any], Array] | None = None,
) -> tuple[Any, Array]:
    """Cover each `[lower, upper]` with panels, for as many steps as the hardest row needs.

    Only the outer edges carry derivatives. Forward-mode differentiation therefore gives the
    integral of the integrand's derivative plus the boundary terms, on the same nodes.

    Args:
        add_panel: `(total, left, right, forced) -> (total, accepted)`. It adds the panel where that
            is accurate or `forced`. A refused panel is tried again, shorter; None accepts all.
        total: The empty sum.
        lower: Where each integral starts.
        upper: Where it ends.
        next_edge: `(total, left) -> right`, the furthest that a panel may reach.
        first_width: The most that the first panel may span.
        is_spent: Says from the sum so far that the rest of a row's range can be left out.

    Returns:
        The sum, and whether each row reached its end.
    """

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        total, left, trial, count = state
        start = lax.stop_gradient(left)
        shortest = start + 16 * jnp.finfo(left.dtype).eps * jnp.abs(start)
        right = lax.stop_gradient(jnp.maximum(jnp.minimum(next_edge(total, start), start + trial), shortest))
        forced = (right == shortest) | ~(left < upper)
        right = jnp.where(right < upper, right, upper)
        total, accepted = add_panel(total, left, right, forced)
        if accepted is None:
            return total, right, trial, count + 1
        width = lax.stop_gradient(right - left)
        trial = jnp.where(accepted, jnp.maximum(3 * width, jnp.minimum(trial, 1e3 * width)), 0.4 * width)
        left = jnp.where(accepted, right, left)
        return total, left if is_spent is None else jnp.where(is_spent(total), upper, left), trial, count + 1

    trial = lax.stop_gradient(jnp.broadcast_to(first_width, lower.shape).astype(lower.dtype))
    total, left, _, _ = lax.while_loop(
        lambda state: (state[1] < upper).any() & (state[3] < MAX_PANELS), step, (total, lower, trial, 0)
    )
    return total, ~(left < upper)

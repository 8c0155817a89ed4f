"""Elementwise root finding, with derivatives from the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.precision import Array, by_precision

MAX_STEPS = 200


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    """An elementwise function, returning its slope too."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))


def find_root(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    scale: Array,
    lower: Array = -jnp.inf,
    upper: Array = jnp.inf,
    jumps: Array | None = None,
) -> Array:
    """Where each element of `function` crosses zero from below, by safeguarded Newton steps.

    Args:
        function: Maps x to `(value, slope)`, element by element.
        start: The first guess, with the shape of the result.
        scale: A typical distance to the root. It bounds the first step and sets the tolerance.
        lower: A bound below the root, if one is known.
        upper: A bound above it.
        jumps: Places, along a leading axis, where the function may jump or turn steep. The search
            looks on both sides of one before it passes, and a root on a jump is returned exactly.

    Returns:
        The roots; NaN where the function is NaN or no root was found.
    """
    tolerance, rounding = by_precision(start, 1e-11, 1e-5), 4 * jnp.finfo(start.dtype).eps
    scale, lower, upper = (
        lax.stop_gradient(jnp.broadcast_to(value, start.shape).astype(start.dtype))
        for value in (scale, lower, upper)
    )
    if jumps is not None:
        margin = lax.stop_gradient(rounding * jnp.abs(jumps) + 1e-30)
        stops = lax.stop_gradient(jnp.concatenate([jumps - margin, jumps + margin]))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, reach, last, done, count = state
        value, slope = function(x)
        rising = value < 0
        low, high = jnp.where(rising, x, low), jnp.where(rising, high, x)
        newton = jnp.where(slope > 0, jnp.abs(value / slope), jnp.inf)
        newton = jnp.where(value == 0, 0, jnp.where(jnp.isnan(newton), jnp.inf, newton))
        # A tiny step is no proof of a root on a steep flank, unless the steps are also shrinking.
        small = tolerance * scale + rounding * jnp.abs(x)
        converged = (newton <= small) & (newton <= last / 2) | (newton <= rounding * jnp.abs(x))
        collapsed = high - low <= 4 * rounding * jnp.abs(x) + 4e-30

        width = high - low
        stalled = (newton >= width) | jnp.isfinite(width) & (newton > 0.7 * last) & (count % 2 == 1)
        length = jnp.minimum(jnp.where(stalled & ~converged, width / 2, newton), reach)
        following = jnp.where(rising, x + length, x - length)
        if jumps is not None:
            following = jnp.where(
                rising,
                jnp.minimum(following, jnp.where(stops > x, stops, jnp.inf).min(0)),
                jnp.maximum(following, jnp.where(stops < x, stops, -jnp.inf).max(0)),
            )
        following = jnp.where(jnp.isnan(value), jnp.nan, jnp.where(collapsed, x, following))
        reach = jnp.where(length == reach, 4 * reach, reach)
        finished = done | converged | collapsed | jnp.isnan(following)
        return jnp.where(done, x, following), low, high, reach, newton, finished, count + 1

    def solve(_: Callable[[Array], Array], guess: Array) -> Array:
        state = (guess, lower, upper, scale, jnp.full_like(guess, jnp.inf), jnp.zeros(guess.shape, bool), 0)
        x, *_rest, done, _count = lax.while_loop(lambda s: ~s[-2].all() & (s[-1] < MAX_STEPS), step, state)
        return jnp.where(done, x, jnp.nan)

    root = lax.custom_root(
        lambda x: function(x)[0],
        lax.stop_gradient(start),
        solve,
        lambda linear, y: y / linear(jnp.ones_like(y)),
    )
    if jumps is None:
        return root
    on_jump = jnp.abs(root - jumps) <= 4 * margin
    return jnp.where(
        on_jump.any(0), jnp.where(on_jump, jumps, 0).sum(0) / on_jump.sum(0).astype(root.dtype), root
    )

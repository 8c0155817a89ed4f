"""Elementwise root finding, with derivatives from the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.partials import jvp_of_moving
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
    search = [
        jnp.broadcast_to(value, start.shape).astype(start.dtype) for value in (start, scale, lower, upper)
    ]
    stops = None
    if jumps is not None:
        margin = _rounding(start) * jnp.abs(jumps) + 1e-30
        stops = jnp.concatenate([jumps - margin, jumps + margin])
    # Tracing turns what the function closes over into arguments, which a derivative rule can see.
    traced = jax.make_jaxpr(function)(start)
    root = _root(traced.jaxpr, list(traced.consts), lax.stop_gradient((*search, stops)))
    if jumps is None:
        return root
    on_jump = jnp.abs(root - jumps) <= 4 * margin
    count = on_jump.sum(0).astype(root.dtype)
    return jnp.where(count > 0, jnp.where(on_jump, jumps, 0).sum(0) / jnp.maximum(count, 1), root)


def _rounding(like: Array) -> float:
    return 4 * float(jnp.finfo(like.dtype).eps)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(jaxpr: Any, parameters: list[Array], search: tuple[Array, ...]) -> Array:
    start, scale, lower, upper, stops = search
    tolerance, rounding = by_precision(start, 1e-11, 1e-5), _rounding(start)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, reach, last, done, count = state
        value, slope = jax.core.eval_jaxpr(jaxpr, parameters, x)
        rising = value < 0
        low, high = jnp.where(rising, x, low), jnp.where(rising, high, x)
        newton = jnp.where(slope > 0, jnp.abs(value / slope), jnp.inf)
        newton = jnp.where(value == 0, 0, jnp.where(jnp.isnan(newton), jnp.inf, newton))
        # A tiny step is no proof of a root on a steep flank, unless the steps are also shrinking.
        small = tolerance * scale + rounding * jnp.abs(x)
        converged = (newton <= small) & (newton <= last / 2) | (newton <= rounding * jnp.abs(x))
        # Once steps shrink quadratically, the next need not be taken. A narrow spike can feign that,
        # so this step must itself be within the promised accuracy.
        is_near = (newton <= by_precision(x, 1e-7, 1e-5) * scale) & (last <= scale)
        converged |= is_near & (newton * (newton / last) ** 2 <= small / 10)
        collapsed = high - low <= 4 * rounding * jnp.abs(x) + 4e-30

        width = high - low
        stalled = (newton >= width) | jnp.isfinite(width) & (newton > 0.7 * last) & (count % 2 == 1)
        length = jnp.minimum(jnp.where(stalled & ~converged, width / 2, newton), reach)
        following = jnp.where(rising, x + length, x - length)
        if stops is not None:
            following = jnp.where(
                rising,
                jnp.minimum(following, jnp.where(stops > x, stops, jnp.inf).min(0)),
                jnp.maximum(following, jnp.where(stops < x, stops, -jnp.inf).max(0)),
            )
        following = jnp.where(jnp.isnan(value), jnp.nan, jnp.where(collapsed, x, following))
        reach = jnp.where(length == reach, 4 * reach, reach)
        finished = done | converged | collapsed | jnp.isnan(following)
        return jnp.where(done, x, following), low, high, reach, newton, finished, count + 1

    state = (start, lower, upper, scale, jnp.full_like(start, jnp.inf), jnp.zeros(start.shape, bool), 0)
    x, *_, done, _ = lax.while_loop(lambda state: ~state[-2].all() & (state[-1] < MAX_STEPS), step, state)
    return jnp.where(done, x, jnp.nan)


@functools.partial(_root.defjvp, symbolic_zeros=True)
def _root_jvp(jaxpr: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    root = _root(jaxpr, *primals)
    (_, slope), (change, _) = jvp_of_moving(
        lambda moved: jax.core.eval_jaxpr(jaxpr, moved, root), primals[:1], tangents[:1]
    )
    return root, -change / slope

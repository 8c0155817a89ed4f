"""Elementwise root finding, with derivatives from the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.loops import while_loop
from jaxposi.numerics.partials import jvp_of_moving
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, uses_jax

# Enough to widen a search fourfold over 40 decades, and then to halve it down to rounding.
MAX_STEPS = 200


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    """An elementwise function, returning its slope too.

    On NumPy the slope is a forward difference. That can steer Newton's method, but has only seven digits.
    """

    def both(x: Array) -> tuple[Array, Array]:
        if uses_jax(x):
            return jax.jvp(function, (x,), (jnp.ones_like(x),))
        value, ahead = function(x), x + 1e-7 * (1 + abs(x))
        return value, (function(ahead) - value) / (ahead - x)

    return both


def find_root(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    scale: Array,
    lower: Array = -np.inf,
    upper: Array = np.inf,
    jumps: Array | None = None,
    on_rows: Callable[[Array], Callable[[Array], tuple[Array, Array]]] | None = None,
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
        on_rows: Gives `function` for a mask of the last axis. NumPy then skips the rows that are done.

    Returns:
        The roots; NaN where the function is NaN or no root was found.
    """
    xp = array_module(start)
    search = [
        xp.broadcast_to(value, start.shape).astype(start.dtype) for value in (start, scale, lower, upper)
    ]
    stops = None
    if jumps is not None:
        margin = _rounding(start) * abs(jumps) + 1e-30
        stops = xp.concatenate([jumps - margin, jumps + margin])
    if uses_jax(start):
        # Tracing turns what the function closes over into arguments, which a derivative rule can see.
        traced = jax.make_jaxpr(function)(start)
        root = _root(traced.jaxpr, list(traced.consts), frozen((*search, stops)))
    else:
        root = _newton(functools.partial(_on_open_rows, function, on_rows), (*search, stops))
    if jumps is None:
        return root
    on_jump = abs(root - jumps) <= 4 * margin
    count = on_jump.sum(0).astype(root.dtype)
    return xp.where(count > 0, xp.where(on_jump, jumps, 0).sum(0) / xp.maximum(count, 1), root)


def _rounding(like: Array) -> float:
    return 4 * float(np.finfo(like.dtype).eps)


def _on_open_rows(function: Callable[[Array], Any], on_rows: Any, x: Array, done: Array) -> Any:
    if on_rows is None or (is_open := ~done.reshape(-1, x.shape[-1]).all(0)).all():
        return function(x)
    both = np.zeros((2, *x.shape))
    both[..., is_open] = on_rows(is_open)(x[..., is_open])
    return both


def _newton(function: Callable[[Array, Array], Any], search: tuple[Array, ...]) -> Array:
    xp = array_module(search)
    start, scale, lower, upper, stops = search
    tolerance, rounding = by_precision(start, 1e-11, 1e-5), _rounding(start)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, reach, last, done, count = state
        value, slope = function(x, done)
        rising = value < 0
        low, high = xp.where(rising, x, low), xp.where(rising, high, x)
        newton = xp.where(slope > 0, abs(value / slope), np.inf)
        newton = xp.where(value == 0, 0, xp.where(xp.isnan(newton), np.inf, newton))
        # A tiny step is no proof of a root on a steep flank, unless the steps are also shrinking.
        small = tolerance * scale + rounding * abs(x)
        converged = (newton <= small) & (newton <= last / 2) | (newton <= rounding * abs(x))
        # Once steps shrink quadratically, the next need not be taken. A narrow spike can feign that,
        # so this step must itself be within the promised accuracy.
        is_near = (newton <= by_precision(x, 1e-7, 1e-5) * scale) & (last <= scale)
        converged |= is_near & (newton * (newton / last) ** 2 <= small / 10)
        collapsed = high - low <= 4 * rounding * abs(x) + 4e-30

        width = high - low
        stalled = (newton >= width) | xp.isfinite(width) & (newton > 0.7 * last) & (count % 2 == 1)
        length = xp.minimum(xp.where(stalled & ~converged, width / 2, newton), reach)
        following = xp.where(rising, x + length, x - length)
        if stops is not None:
            following = xp.where(
                rising,
                xp.minimum(following, xp.where(stops > x, stops, np.inf).min(0)),
                xp.maximum(following, xp.where(stops < x, stops, -np.inf).max(0)),
            )
        following = xp.where(xp.isnan(value), np.nan, xp.where(collapsed, x, following))
        reach = xp.where(length == reach, 4 * reach, reach)
        finished = done | converged | collapsed | xp.isnan(following)
        return xp.where(done, x, following), low, high, reach, newton, finished, count + 1

    state = (start, lower, upper, scale, xp.full_like(start, np.inf), xp.zeros(start.shape, bool), 0)
    x, *_, done, _ = while_loop(lambda state: ~state[-2].all() & (state[-1] < MAX_STEPS), step, state)
    return xp.where(done, x, np.nan)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(jaxpr: Any, parameters: list[Array], search: tuple[Array, ...]) -> Array:
    return _newton(lambda x, _: jax.core.eval_jaxpr(jaxpr, parameters, x), search)


@functools.partial(_root.defjvp, symbolic_zeros=True)
def _root_jvp(jaxpr: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    root = _root(jaxpr, *primals)
    (_, slope), (change, _) = jvp_of_moving(
        lambda moved: jax.core.eval_jaxpr(jaxpr, moved, root), primals[:1], tangents[:1]
    )
    return root, -change / slope

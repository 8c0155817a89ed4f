"""Minimises a smooth function of one variable with an optax optimiser."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.precision import Array, by_precision

MAX_STEPS = 5000


def descend(
    objective: Callable[[Array], Array], start: Array, lower: Array, upper: Array, optimizer: Any
) -> tuple[Array, Array]:
    """The best point found within the bounds, and whether it is a minimum. Neither has a derivative.

    The optimiser sees the objective scaled to unit curvature, so that a learning rate means the same
    in any units, and the default, plain descent at rate 1, is as fast as Newton's method.
    """
    import optax

    optimizer = optax.with_extra_args_support(optax.sgd(1.0) if optimizer is None else optimizer)
    slope, bend = jax.value_and_grad(jax.grad(objective))(start)
    offset = objective(start)
    scale = jnp.maximum(jnp.abs(bend), jnp.abs(slope)) + jnp.finfo(start.dtype).tiny

    def scaled(x: Array) -> Array:
        return (objective(x) - offset) / scale

    def step(state: tuple) -> tuple:
        x, memory, best, least, count = state
        value, gradient = jax.value_and_grad(scaled)(x)
        distance = jnp.abs(jnp.clip(x - gradient, lower, upper) - x)
        change, memory = optimizer.update(gradient, memory, x, value=value, grad=gradient, value_fn=scaled)
        following = jnp.clip(optax.apply_updates(x, change), lower, upper)
        return following, memory, jnp.where(distance < least, x, best), jnp.fmin(distance, least), count + 1

    tolerance = by_precision(start, 1e-8, 1e-4)
    state = (start, optimizer.init(start), start, jnp.full_like(start, jnp.inf), 0)
    _, _, best, least, _ = lax.while_loop(
        lambda state: (state[3] > tolerance) & (state[4] < MAX_STEPS) & ~jnp.isnan(state[0]), step, state
    )
    return best, least <= tolerance

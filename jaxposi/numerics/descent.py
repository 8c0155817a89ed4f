"""Minimises a polynomial by gradient descent, or with any optax optimiser."""

from typing import Any

import numpy as np

from jaxposi.numerics import chebyshev
from jaxposi.numerics.loops import while_loop
from jaxposi.numerics.precision import Array, array_module, by_precision

MAX_STEPS = 5000


def descend(series: Array, start: Array, lower: Array, upper: Array, optimizer: Any) -> tuple[Array, Array]:
    """The best point found within the bounds, and whether it is a minimum. Neither has a derivative.

    The optimiser sees the Chebyshev series scaled to unit curvature, so that a learning rate means the
    same in any units. With none, the steps are those of `optax.sgd(1.0)`, and as quick as Newton's.
    """
    xp, slopes = array_module(series), chebyshev.derivative(series)
    slope, bend = (chebyshev.evaluate(each, start) for each in (slopes, chebyshev.derivative(slopes)))
    scale = xp.maximum(abs(bend), abs(slope)) + np.finfo(start.dtype).tiny
    memory = None
    if optimizer is not None:
        import optax

        optimizer = optax.with_extra_args_support(optimizer)
        memory = optimizer.init(start)

    def objective(x: Array) -> Array:
        # The constant term would drown the changes that a line search looks at.
        varying = xp.asarray(series).at[0].set(0)
        return (chebyshev.evaluate(varying, x) - chebyshev.evaluate(varying, start)) / scale

    def step(state: tuple) -> tuple:
        x, memory, best, least, count = state
        gradient = chebyshev.evaluate(slopes, x) / scale
        following = xp.minimum(xp.maximum(x - gradient, lower), upper)
        distance = abs(following - x)
        if optimizer is not None:
            extras = {"value": objective(x), "grad": gradient, "value_fn": objective}
            change, memory = optimizer.update(gradient, memory, x, **extras)
            following = xp.clip(x + change, lower, upper)
        return following, memory, xp.where(distance < least, x, best), xp.fmin(distance, least), count + 1

    tolerance = by_precision(start, 1e-8, 1e-4)
    state = (start, memory, start, xp.full_like(start, np.inf), 0)
    _, _, best, least, _ = while_loop(
        lambda state: (state[3] > tolerance) & (state[4] < MAX_STEPS) & (state[0] == state[0]), step, state
    )
    return best, least <= tolerance

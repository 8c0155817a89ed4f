"""Gauss's quadrature rule for the distribution of a set of values."""

import jax.numpy as jnp
from jax import lax

from jaxposi.numerics import chebyshev
from jaxposi.numerics.precision import Array, by_precision


def gauss_rule(values: Array, counted: Array, count: int) -> tuple[Array, Array]:
    """`count` nodes and positive weights that give a smooth function's mean over the counted values.

    The rule is exact for polynomials of degree below `2 * count`. It takes `count` passes over the
    values, and only reduces them, so sharded values stay where they are.
    """
    low = lax.stop_gradient(jnp.where(counted, values, jnp.inf).min())
    half = lax.stop_gradient(jnp.where(counted, values, -jnp.inf).max() - low) / 2 + 1e-3
    # A trace of evenly spread mass keeps the recurrence going when few values are distinct.
    ballast = jnp.asarray(chebyshev.nodes(2 * count), values.dtype)
    points = (jnp.where(counted, (values - low) / half - 1, 0), ballast)
    masses = (counted / counted.sum().astype(values.dtype), by_precision(values, 1e-14, 1e-9))

    def mean(*functions: Array) -> Array:
        return sum((mass * function).sum() for mass, function in zip(masses, functions, strict=True))

    def next_polynomial(state: tuple, _: None) -> tuple[tuple, tuple[Array, Array]]:
        before, current, link = state
        centre = mean(*(x * p * p for x, p in zip(points, current, strict=True)))
        following = [(x - centre) * p - link * q for x, p, q in zip(points, current, before, strict=True)]
        link = jnp.sqrt(mean(*(p * p for p in following)))
        return (current, [p / link for p in following], link), (centre, link)

    start = ([jnp.zeros_like(x) for x in points], [jnp.ones_like(x) for x in points], jnp.zeros_like(low))
    centres, links = lax.scan(next_polynomial, start, length=count)[1]
    nodes, vectors = jnp.linalg.eigh(jnp.diag(centres) + jnp.diag(links[:-1], 1) + jnp.diag(links[:-1], -1))
    return low + half * (1 + nodes), vectors[0] ** 2

"""Gauss's quadrature rule for the distribution of a set of values."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxposi.numerics import chebyshev
from jaxposi.numerics.precision import Array, by_precision

_BINS = 2**14


def _two_points_a_bin(x: Array, counted: Array) -> tuple[Array, Array]:
    """Points and masses with the same count, mean and variance as x in each narrow bin of [-1, 1]."""
    position = (x + 1) * (_BINS / 2)
    index = jnp.clip(position.astype(jnp.int32), 0, _BINS - 1)
    offset = jnp.where(counted, position - index - 0.5, 0)
    mesh = jax.typeof(x).sharding.mesh
    everywhere = jax.NamedSharding(mesh, PartitionSpec()) if mesh.explicit_axes else None
    count, first, second = (
        jnp.zeros(_BINS, term.dtype).at[index].add(term, out_sharding=everywhere).astype(x.dtype)
        for term in (counted.astype(jnp.int32), offset, offset * offset)
    )
    mean = first / jnp.maximum(count, 1)
    spread = jnp.sqrt(jnp.maximum(second / jnp.maximum(count, 1) - mean * mean, 0) + 1e-6)
    centre = jnp.arange(_BINS, dtype=x.dtype) + 0.5 + mean
    return jnp.append(centre - spread, centre + spread) * (2 / _BINS) - 1, jnp.tile(
        count / count.sum() / 2, 2
    )


def gauss_rule(values: Array, counted: Array, count: int) -> tuple[Array, Array]:
    """`count` nodes and positive weights that give a smooth function's mean over the counted values.

    The values are only reduced, in one pass, so sharded ones stay where they are and a gradient
    stores little.
    """
    low = lax.stop_gradient(jnp.where(counted, values, jnp.inf).min())
    half = lax.stop_gradient(jnp.where(counted, values, -jnp.inf).max() - low) / 2 + 1e-3
    x, masses = _two_points_a_bin(jnp.where(counted, (values - low) / half - 1, 0), counted)
    # A trace of evenly spread mass keeps the recurrence going when few values are distinct.
    x = jnp.append(x, jnp.asarray(chebyshev.nodes(2 * count), x.dtype))
    masses = jnp.pad(masses, (0, 2 * count), constant_values=by_precision(values, 1e-14, 1e-9))

    def next_polynomial(state: tuple, _: None) -> tuple[tuple, tuple[Array, Array]]:
        before, current, link = state
        centre = (masses * x * current * current).sum()
        following = (x - centre) * current - link * before
        link = jnp.sqrt((masses * following * following).sum())
        return (current, following / link, link), (centre, link)

    start = (jnp.zeros_like(x), jnp.ones_like(x), jnp.zeros_like(low))
    centres, links = lax.scan(next_polynomial, start, length=count)[1]
    nodes, vectors = jnp.linalg.eigh(jnp.diag(centres) + jnp.diag(links[:-1], 1) + jnp.diag(links[:-1], -1))
    return low + half * (1 + nodes), vectors[0] ** 2

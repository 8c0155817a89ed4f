"""Gauss's quadrature rule for the distribution of a set of values."""

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxposi.numerics import chebyshev
from jaxposi.numerics.precision import Array, array_module, by_precision, constant, frozen

_BINS = 2**14


def _bin_sums(index: Array, values: Array) -> Array:
    if (xp := array_module(index)) is np:
        return np.bincount(index.ravel(), values.ravel(), _BINS)
    mesh = jax.typeof(index).sharding.mesh
    everywhere = jax.NamedSharding(mesh, PartitionSpec()) if mesh.explicit_axes else None
    return xp.zeros(_BINS, values.dtype).at[index].add(values, out_sharding=everywhere)


def _two_points_a_bin(x: Array, counted: Array) -> tuple[Array, Array]:
    """Points and masses with the same count, mean and variance as x in each narrow bin of [-1, 1]."""
    xp, position = array_module(x), (x + 1) * (_BINS / 2)
    index = xp.clip(position.astype(np.int32), 0, _BINS - 1)
    offset = xp.where(counted, position - index - 0.5, 0)
    count, first, second = (
        _bin_sums(index, term).astype(x.dtype) for term in (counted.astype(np.int32), offset, offset * offset)
    )
    mean = first / xp.maximum(count, 1)
    spread = xp.sqrt(xp.maximum(second / xp.maximum(count, 1) - mean * mean, 0) + 1e-6)
    centre = xp.arange(_BINS, dtype=x.dtype) + 0.5 + mean
    return xp.append(centre - spread, centre + spread) * (2 / _BINS) - 1, xp.tile(count / count.sum() / 2, 2)


def gauss_rule(values: Array, counted: Array, count: int) -> tuple[Array, Array]:
    """`count` nodes and positive weights that give a smooth function's mean over the counted values.

    The values are only reduced, in one pass, so sharded ones stay where they are and a gradient
    stores little.
    """
    xp = array_module(values)
    low = frozen(xp.where(counted, values, np.inf).min())
    half = frozen(xp.where(counted, values, -np.inf).max() - low) / 2 + 1e-3
    x, masses = _two_points_a_bin(xp.where(counted, (values - low) / half - 1, 0), counted)
    # A trace of evenly spread mass keeps the recurrence going when few values are distinct.
    x = xp.append(x, constant(chebyshev.nodes(2 * count), x))
    masses = xp.pad(masses, (0, 2 * count), constant_values=by_precision(values, 1e-14, 1e-9))

    def next_polynomial(state: tuple, _: None) -> tuple[tuple, tuple[Array, Array]]:
        before, current, link = state
        centre = (masses * x * current * current).sum()
        following = (x - centre) * current - link * before
        link = xp.sqrt((masses * following * following).sum())
        return (current, following / link, link), (centre, link)

    start = (xp.zeros_like(x), xp.ones_like(x), xp.zeros_like(low))
    if xp is np:
        steps = [next_polynomial(start, None)]
        while len(steps) < count:
            steps.append(next_polynomial(steps[-1][0], None))
        centres, links = np.transpose([terms for _, terms in steps])
    else:
        centres, links = lax.scan(next_polynomial, start, length=count)[1]
    nodes, vectors = xp.linalg.eigh(xp.diag(centres) + xp.diag(links[:-1], 1) + xp.diag(links[:-1], -1))
    return low + half * (1 + nodes), vectors[0] ** 2

"""Runs a job over JAX arrays, as one program that stays on their device."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics import tiles
from jaxposi.numerics.jobs import RowJob, run_direct
from jaxposi.numerics.precision import Array


def _take(leaf: Array, shape: tuple[int, ...], index: Array) -> Array:
    """The rows at these flat positions of the broadcast array, which is never made."""
    if leaf.size == 1:
        return leaf.reshape(())
    own, stride = jnp.zeros_like(index), 1
    for length, own_length in zip(shape[::-1], leaf.shape[::-1], strict=False):
        if own_length > 1:
            own, stride = own + index % length * stride, stride * length
        index = index // length
    return leaf.ravel().at[own].get(mode="promise_in_bounds")


def _run_tiles(job: RowJob, plan: tiles.Plan, shape: tuple[int, ...], rows: Any, shared: Any) -> Any:
    size, table = math.prod(shape), None
    index = tiles.index_type(size)
    if plan.sample:
        chosen = jnp.asarray(tiles.sample_rows(plan, size).astype(index))
        sample = jax.tree.map(lambda leaf: _take(leaf, shape, chosen), rows)
        table = tiles.prepare_table(job, plan, sample, shared, float(size))

    def read(leaf: Array, start: Array) -> Array:
        if leaf.size == size:
            return lax.dynamic_slice_in_dim(leaf.ravel(), start, plan.tile)
        return _take(leaf, shape, start + jnp.arange(plan.tile, dtype=index))

    def run(start: Array) -> Any:
        return tiles.run_tile(job, plan, table, jax.tree.map(lambda leaf: read(leaf, start), rows), shared)

    return tiles.fill_in_steps(run, size, plan.tile)


def map_on_device(job: RowJob, rows: Any, shared: Any) -> Any:
    shape = jnp.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows)))
    size = math.prod(shape)
    if size >= 2**32 and not jax.config.jax_enable_x64:
        raise ValueError(
            f"{size} rows on one device cannot be indexed in 32 bits: shard them, or split the call"
        )
    plan = tiles.make_plan(job, rows, shared, size)
    if size <= plan.tile and not plan.sample:
        results = run_direct(
            job, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), rows), shared, size
        )
    else:
        # Batched, these loops would copy their whole output at every step.
        results = jax.custom_batching.sequential_vmap(functools.partial(_run_tiles, job, plan, shape))(
            rows, shared
        )
    return jax.tree.map(lambda leaf: leaf.reshape((*leaf.shape[:-1], *shape)), results)

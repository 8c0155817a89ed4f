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
from jaxposi.numerics.table import Table
from jaxposi.numerics.tiles import WORD


def _nth_true(words: Array, running: Array, ranks: Array) -> Array:
    """The positions of the set bits with these ranks. Packed bits make the search 32 times shorter."""
    word = jnp.searchsorted(running, ranks, side="right")
    at_or_above = lax.population_count(words[word][:, None] >> jnp.arange(1, WORD, dtype=jnp.uint32))
    return word * WORD + (at_or_above >= (running[word] - ranks).astype(jnp.uint32)[:, None]).sum(1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_tile(job: RowJob, plan: tiles.Plan, table: Table | None, rows: Any, shared: Any) -> Any:
    """The job's results on one tile: from the table where it can, and otherwise from the core."""
    if table is None:
        return run_direct(job, rows, shared, plan.tile)
    results, missing = tiles.run_from_table(job, plan, table, rows, shared)
    bits = missing.reshape(-1, WORD).astype(jnp.uint32) << jnp.arange(WORD, dtype=jnp.uint32)
    words = bits.sum(1, dtype=jnp.uint32)
    running = jnp.cumsum(lax.population_count(words), dtype=jnp.int32)
    few = max(1, plan.batch // 16)

    def patch(step: Array, results: Any) -> Any:
        ranks = jnp.minimum(step * few + jnp.arange(few, dtype=jnp.int32), running[-1] - 1)
        chosen = _nth_true(words, running, ranks)
        exact = run_direct(job, tiles.select_rows(rows, lambda leaf: leaf[chosen]), shared, few)
        return jax.tree.map(lambda old, new: old.at[..., chosen].set(new), results, exact)

    return lax.fori_loop(jnp.int32(0), (running[-1] + few - 1) // few, patch, results)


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
        return _run_tile(job, plan, table, jax.tree.map(lambda leaf: read(leaf, start), rows), shared)

    return tiles.fill_in_steps(run, size, plan.tile)


def map_on_device(job: RowJob, rows: Any, shared: Any) -> Any:
    shape = jnp.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows)))
    size = math.prod(shape)
    if size >= 2**32 and jnp.result_type(int) != jnp.int64:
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

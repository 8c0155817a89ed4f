"""Runs a job over JAX arrays, as one program that stays on their device."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.batches import one_at_a_time
from jaxposi.numerics.precision import Array
from jaxposi.numerics.rows import tiles
from jaxposi.numerics.rows.jobs import RowJob, run_direct
from jaxposi.numerics.rows.table import Table
from jaxposi.numerics.rows.tiles import WORD


def _nth_true(words: Array, running: Array, ranks: Array) -> Array:
    """The positions of the set bits with these ranks. Packed bits make the search 32 times shorter."""
    word = jnp.searchsorted(running, ranks, side="right")
    at_or_above = lax.population_count(words[word][:, None] >> jnp.arange(1, WORD, dtype=jnp.uint32))
    return word * WORD + (at_or_above >= (running[word] - ranks).astype(jnp.uint32)[:, None]).sum(1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_tile(job: RowJob, plan: tiles.Plan, table: Table | None, rows: Any, shared: Any) -> Any:
    """The job's results on one tile: from the table where it can, and otherwise from the core."""
    if table is None:
        return run_direct(job, rows, shared, plan.tile)
    results, missing = tiles.run_from_table(job, plan, table, rows, shared)
    bits = missing.reshape(-1, WORD).astype(jnp.uint32) << jnp.arange(WORD, dtype=jnp.uint32)
    words = bits.sum(1, dtype=jnp.uint32)
    running = jnp.cumsum(lax.population_count(words), dtype=jnp.int32)
    few = max(1, plan.batch // 4)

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


class Tiling(NamedTuple):
    """The rows on one device, and how they are cut up."""

    job: RowJob
    shape: tuple[int, ...]
    plan: tiles.Plan

    @classmethod
    def of(cls, job: RowJob, rows: Any, shared: Any) -> "Tiling":
        shape = jnp.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows)))
        size = math.prod(shape)
        if size >= 2**32 and jnp.result_type(int) != jnp.int64:
            raise ValueError(
                f"{size} rows on one device cannot be indexed in 32 bits: shard them, or split the call"
            )
        plan = tiles.make_plan(job, rows, shared, size)
        return cls(job, shape, plan._replace(tile=min(plan.tile, size)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def table(self, rows: Any, shared: Any) -> Table | None:
        if not self.plan.sample:
            return None
        chosen = jnp.asarray(tiles.sample_rows(self.plan, self.size).astype(tiles.index_type(self.size)))
        sample = jax.tree.map(lambda leaf: _take(leaf, self.shape, chosen), rows)
        return tiles.prepare_table(self.job, self.plan, sample, shared, float(self.size))

    def read(self, rows: Any, start: Array) -> Any:
        def read_leaf(leaf: Array) -> Array:
            if leaf.size == self.size:
                return lax.dynamic_slice_in_dim(leaf.ravel(), start, self.plan.tile)
            return _take(leaf, self.shape, start + jnp.arange(self.plan.tile, dtype=start.dtype))

        return jax.tree.map(read_leaf, rows)

    def unflatten(self, results: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape((*leaf.shape[:-1], *self.shape)), results)


def map_on_device(job: RowJob, rows: Any, shared: Any) -> Any:
    tiling = Tiling.of(job, rows, shared)
    plan, size = tiling.plan, tiling.size
    if size == plan.tile and not plan.sample:
        flat = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, tiling.shape).ravel(), rows)
        return tiling.unflatten(run_direct(job, flat, shared, size))

    # Batched, these loops would copy their whole output at every step.
    @one_at_a_time
    def run_all(rows: Any, shared: Any) -> Any:
        table = tiling.table(rows, shared)
        return tiles.fill_in_steps(
            lambda start: run_tile(job, plan, table, tiling.read(rows, start), shared), size, plan.tile
        )

    return tiling.unflatten(run_all(rows, shared))

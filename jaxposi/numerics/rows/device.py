"""Runs a job over JAX arrays, as one program that stays on their device."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.batches import any_in_batch, one_at_a_time
from jaxposi.numerics.precision import Array, is_on_cpu
from jaxposi.numerics.rows import tiles
from jaxposi.numerics.rows.interpolant import Interpolant
from jaxposi.numerics.rows.jobs import RowJob, run_direct
from jaxposi.numerics.rows.tiles import WORD


def _nth_true(words: Array, running: Array, ranks: Array) -> Array:
    """The positions of the set bits with these ranks. Packed bits make the search 32 times shorter."""
    method = "scan" if is_on_cpu() else "scan_unrolled"
    word = jnp.searchsorted(running, ranks, side="right", method=method).astype(ranks.dtype)
    at_or_above = lax.population_count(words[word][:, None] >> jnp.arange(1, WORD, dtype=jnp.uint32))
    return word * WORD + (at_or_above >= (running[word] - ranks)[:, None]).sum(1, dtype=ranks.dtype)


def _fill_in(
    job: RowJob, results: Any, missing: Array, pick: Callable[[Array], Any], shared: Any, batch: int
) -> Any:
    """Replaces the missing rows of flat results by the core's. `pick` gives the rows at some positions."""
    size, index = len(missing), tiles.index_type(len(missing) + WORD)
    bits = jnp.pad(missing, (0, -size % WORD)).reshape(-1, WORD).astype(jnp.uint32)
    words = (bits << jnp.arange(WORD, dtype=jnp.uint32)).sum(1, dtype=jnp.uint32)
    running = jnp.cumsum(lax.population_count(words), dtype=index)
    few = min(size, max(1, batch // 4))

    def patch(state: tuple[Array, Any]) -> tuple[Array, Any]:
        done, results = state
        # The last step is filled up with repeats. Under vmap, a member with no missing row stores nothing.
        ranks = jnp.minimum(done + jnp.arange(few, dtype=index), jnp.maximum(running[-1], 1) - 1)
        chosen = jnp.minimum(_nth_true(words, running, ranks), index(size - 1))
        exact = run_direct(job, pick(chosen), shared, few)
        places = jnp.where(done < running[-1], chosen, index(size))
        return done + few, jax.tree.map(
            lambda old, new: old.at[..., places].set(new, mode="drop"), results, exact
        )

    return lax.while_loop(lambda state: any_in_batch(state[0] < running[-1]), patch, (index(0), results))[1]


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_tile(job: RowJob, plan: tiles.Plan, interpolant: Interpolant | None, rows: Any, shared: Any) -> Any:
    """The job's results on one tile: from the interpolant where it can, and otherwise from the core."""
    if interpolant is None:
        return run_direct(job, rows, shared, plan.tile)
    results, missing = tiles.run_from_interpolant(job, plan, interpolant, rows, shared)
    return _fill_in(job, results, missing, functools.partial(_pick, rows, (plan.tile,)), shared, plan.batch)


def _pick(rows: Any, shape: tuple[int, ...], index: Array) -> Any:
    return jax.tree.map(lambda leaf: _take(leaf, shape, index), rows)


def _take(leaf: Array, shape: tuple[int, ...], index: Array) -> Array:
    """The rows at these flat positions of the broadcast array, which is never made."""
    if leaf.size == 1:
        return leaf.reshape(())
    own, stride = jnp.zeros_like(index), 1
    for length, own_length in zip(shape[::-1], leaf.shape[::-1], strict=False):
        if own_length > 1:
            own, stride = own + index % length * stride, stride * length
        index = index // length
    return jnp.ravel(leaf).at[own].get(mode="promise_in_bounds")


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

    def interpolant(self, rows: Any, shared: Any) -> Interpolant | None:
        if not self.plan.sample:
            return None
        chosen = jnp.asarray(tiles.sample_rows(self.plan, self.size).astype(tiles.index_type(self.size)))
        sample = _pick(rows, self.shape, chosen)
        return tiles.prepare_interpolant(self.job, self.plan, sample, shared, float(self.size))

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
    if size and (bulk := job.in_bulk(rows, shared)) is not None:
        results, missing = tiles.flatten_rows(bulk, tiling.shape)
        pick = functools.partial(_pick, rows, tiling.shape)
        return tiling.unflatten(_fill_in(job, results, missing, pick, shared, plan.batch))
    if size == plan.tile and not plan.sample:
        flat = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, tiling.shape).ravel(), rows)
        return tiling.unflatten(run_direct(job, flat, shared, size))

    # Batched, these loops would copy their whole output at every step.
    @one_at_a_time
    def run_all(rows: Any, shared: Any) -> Any:
        interpolant = tiling.interpolant(rows, shared)
        return tiles.fill_in_steps(
            lambda start: run_tile(job, plan, interpolant, tiling.read(rows, start), shared), size, plan.tile
        )

    return tiling.unflatten(run_all(rows, shared))

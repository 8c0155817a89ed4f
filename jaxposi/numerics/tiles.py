"""How many rows are worked on at once, and the work on one such tile."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.jobs import RowJob, run_direct, run_finish
from jaxposi.numerics.precision import Array
from jaxposi.numerics.table import BINS, Table, chart_axes, look_up
from jaxposi.numerics.tabulation import build_table

# A table is built once it would save this much time.
_WORTH_A_TABLE_NS = 1e8
_LOOK_UP_NS = {1: 8, 2: 15, 3: 60}
_WORD = 32


class Plan(NamedTuple):
    """Sizes in rows. They depend only on types and shapes, so new values never recompile."""

    tile: int  # what one step of the outer loop takes
    batch: int = 0  # what the core takes at once while a table is built; 0 for no table
    sample: int = 0  # what the table is planned from
    stride: int = 0  # what is looked up at once


def _power_of_two(number: float) -> int:
    return 1 << math.floor(math.log2(max(number, 1)))


def make_plan(job: RowJob, rows: Any, shared: Any, size: int) -> Plan:
    # A CPU wants intermediates that fit its cache. An accelerator wants enough to fill it.
    scale = 1 if jax.default_backend() == "cpu" else 256
    batch, cost = _power_of_two(scale * 2**15 / job.fanout(shared)), job.cost(shared)
    if size * cost >= _WORTH_A_TABLE_NS and size >= _WORD:
        leaves, structure = jax.tree.flatten(rows)
        axes = _count_axes(job, structure, tuple(np.size(leaf) > 1 for leaf in leaves))
        if axes in BINS and size * (cost - _LOOK_UP_NS[axes]) >= _WORTH_A_TABLE_NS:
            # Tiles come in few sizes, each 8 times the last, so that few need compiling.
            tile = min(scale * 2**18, _WORD * 8 ** int(math.log2(size / _WORD) / 3))
            return Plan(tile, batch, min(2**15, 8 * tile), min(tile, scale * 2**15))
    return Plan(batch)


@functools.lru_cache(256)
def _count_axes(job: RowJob, structure: Any, varies: tuple[bool, ...]) -> int:
    rows = structure.unflatten([jax.ShapeDtypeStruct((2,) * vector, np.float32) for vector in varies])
    return len(jax.eval_shape(lambda rows: chart_axes(job, rows)[1], rows))


def sample_rows(plan: Plan, size: int) -> np.ndarray:
    """Which rows to plan a table from. They are fixed, and scattered so as not to echo a grid."""
    return np.random.default_rng(0).integers(size, size=plan.sample)


@functools.partial(jax.jit, static_argnums=(0, 1))
def prepare_table(job: RowJob, plan: Plan, sample: Any, shared: Any, size: Array) -> Table:
    return build_table(job, sample, shared, size / plan.sample, plan.batch)


def index_type(size: int) -> Any:
    return jnp.uint32 if size < 2**32 else jnp.uint64


def fill_in_steps(run: Callable[[Array], Any], size: int, step: int) -> Any:
    """Arrays of `size` rows, from `run(start)` which gives `step` of them. The last step may overlap."""
    index = index_type(size)
    if size == step:
        return run(index(0))
    traced_once = jax.jit(run)

    def store(count: Array, results: Any) -> Any:
        start = jnp.minimum(count * step, index(size - step))
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, -1), results, traced_once(start)
        )

    outline = traced_once.eval_shape(index(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], size), leaf.dtype), outline)
    return lax.fori_loop(index(0), index(-(-size // step)), store, empty)


def _nth_true(words: Array, running: Array, ranks: Array) -> Array:
    """The positions of the set bits with these ranks. Packed bits make the search 32 times shorter."""
    word = jnp.searchsorted(running, ranks, side="right")
    at_or_above = lax.population_count(words[word][:, None] >> jnp.arange(1, _WORD, dtype=jnp.uint32))
    return word * _WORD + (at_or_above >= (running[word] - ranks).astype(jnp.uint32)[:, None]).sum(1)


def _select(rows: Any, choose: Callable[[Array], Array]) -> Any:
    return jax.tree.map(lambda leaf: choose(leaf) if leaf.ndim else leaf, rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_tile(job: RowJob, plan: Plan, table: Table | None, rows: Any, shared: Any) -> Any:
    """The job's results on one tile: from the table where it can, and otherwise from the core."""
    if table is None:
        return run_direct(job, rows, shared, plan.tile)

    def from_table(start: Array) -> tuple[Any, Array]:
        part = _select(rows, lambda leaf: lax.dynamic_slice_in_dim(leaf, start, plan.stride))
        values, missing = look_up(job, table, part)
        return run_finish(job, values, part, shared), missing

    results, missing = fill_in_steps(from_table, plan.tile, plan.stride)
    bits = missing.reshape(-1, _WORD).astype(jnp.uint32) << jnp.arange(_WORD, dtype=jnp.uint32)
    words = bits.sum(1, dtype=jnp.uint32)
    running = jnp.cumsum(lax.population_count(words), dtype=jnp.int32)
    few = max(1, plan.batch // 16)

    def patch(step: Array, results: Any) -> Any:
        ranks = jnp.minimum(step * few + jnp.arange(few, dtype=jnp.int32), running[-1] - 1)
        chosen = _nth_true(words, running, ranks)
        exact = run_direct(job, _select(rows, lambda leaf: leaf[chosen]), shared, few)
        return jax.tree.map(lambda old, new: old.at[..., chosen].set(new), results, exact)

    return lax.fori_loop(jnp.int32(0), (running[-1] + few - 1) // few, patch, results)

"""How many rows are worked on at once, and the work on one such tile."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.jobs import RowJob, run_direct, run_finish
from jaxposi.numerics.polynomials import stencil
from jaxposi.numerics.precision import Array
from jaxposi.numerics.table import BINS, Table, build_table, chart_axes, look_up

# A table is built once the core would take this long, and longer than the look-ups.
_WORTH_A_TABLE_NS = 1e8
_LOOK_UP_NS = {1: 5, 2: 15, 3: 60}
_WORD = 32


class Plan(NamedTuple):
    """Sizes in rows. They depend only on types and shapes, so new values never recompile."""

    batch: int  # what the core takes at once
    tile: int  # what one step of the outer loop takes
    sample: int  # what a table is planned from; 0 for no table


def _power_of_two(number: float) -> int:
    return 1 << max(0, math.floor(math.log2(max(number, 1))))


def make_plan(job: RowJob, rows: Any, shared: Any, size: int) -> Plan:
    # A CPU wants intermediates that fit its cache. An accelerator wants enough to fill it.
    on_cpu = jax.default_backend() == "cpu"
    batch = _power_of_two((2**15 if on_cpu else 2**23) / job.fanout(shared))
    cost = job.cost(shared)
    if size * cost >= _WORTH_A_TABLE_NS:
        outline = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((1,) * (np.size(leaf) > 1), np.float32), rows
        )
        axes = _count_axes(job, *_hashable(outline))
        if axes in BINS and size * (cost - _LOOK_UP_NS[axes]) >= _WORTH_A_TABLE_NS:
            # Whole cells fill a batch, so that building and falling back share one trace of the core.
            points = stencil(axes, 7).points.shape[1]
            batch = max(1, batch // 2 // points) * points
            tile = _power_of_two(min(2**17 if on_cpu else 2**24, _WORTH_A_TABLE_NS / cost))
            return Plan(batch, max(tile, _WORD), min(2**14, max(tile, 256)))
    return Plan(batch, batch, 0)


def _hashable(tree: Any) -> tuple[tuple[Any, ...], Any]:
    leaves, structure = jax.tree.flatten(tree)
    return tuple(leaves), structure


@functools.lru_cache(256)
def _count_axes(job: RowJob, leaves: tuple[Any, ...], structure: Any) -> int:
    return len(jax.eval_shape(lambda rows: chart_axes(job, rows)[1], structure.unflatten(leaves)))


def sample_positions(plan: Plan) -> np.ndarray:
    """Where to sample, as fractions of the rows. Fixed, and scattered so as not to echo a grid."""
    return np.random.default_rng(0).random(plan.sample)


@functools.partial(jax.jit, static_argnums=(0, 1))
def prepare_table(job: RowJob, plan: Plan, sample: Any, shared: Any, size: Array) -> Table:
    return build_table(job, sample, shared, size / plan.sample, plan.batch)


def _nth_true(words: Array, running: Array, ranks: Array) -> Array:
    """The positions of the set bits with these ranks. Packed bits make the search 32 times shorter."""
    word = jnp.minimum(jnp.searchsorted(running, ranks, side="right"), len(words) - 1)
    bits = words[word]
    above = (running[word] - ranks).astype(jnp.uint32)
    position = (
        lax.population_count(bits[:, None] >> jnp.arange(1, _WORD, dtype=jnp.uint32)) >= above[:, None]
    ).sum(1)
    return word * _WORD + position


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_tile(job: RowJob, plan: Plan, table: Table | None, rows: Any, shared: Any) -> Any:
    """The job's results on one tile: from the table where it can, and otherwise from the core."""
    if table is None:
        return run_direct(job, rows, shared, plan.tile)
    values, missing = look_up(job, table, rows)
    bits = missing.reshape(-1, _WORD).astype(jnp.uint32) << jnp.arange(_WORD, dtype=jnp.uint32)
    words = bits.sum(1, dtype=jnp.uint32)
    running = jnp.cumsum(lax.population_count(words), dtype=jnp.int32)

    def patch(step: Array, results: Any) -> Any:
        ranks = jnp.minimum(step * plan.batch + jnp.arange(plan.batch, dtype=jnp.int32), running[-1] - 1)
        chosen = _nth_true(words, running, ranks)
        exact = run_direct(
            job, jax.tree.map(lambda leaf: leaf[chosen] if leaf.ndim else leaf, rows), shared, plan.batch
        )
        return jax.tree.map(lambda old, new: old.at[..., chosen].set(new), results, exact)

    steps = (running[-1] + plan.batch - 1) // plan.batch
    return lax.fori_loop(jnp.int32(0), steps, patch, run_finish(job, values, rows, shared))

"""How many rows are worked on at once, and whether an interpolant is worth building."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.precision import Array, is_on_cpu
from jaxposi.numerics.rows.interpolant import BINS, Interpolant, chart_axes, look_up
from jaxposi.numerics.rows.jobs import RowJob, SmoothJob, run_finish
from jaxposi.numerics.rows.refinement import build_interpolant

# An interpolant is built once it would save this much work, which is about what building one takes.
_WORTH_INTERPOLATING = 2**23
# By the number of axes: the work of one look-up, whose polynomial has 10, 55 or 220 terms.
_LOOK_UP_WORK = {1: 0.7, 2: 1.3, 3: 5}
# By the number of axes: with fewer rows, an interpolant has about as many nodes as there are rows.
_FEWEST_ROWS = {1: 2**9, 2: 2**15, 3: 2**17}
WORD = 32  # tiles are whole words of flags


class Plan(NamedTuple):
    """Sizes in rows. They depend only on types and shapes, so new values never recompile."""

    tile: int  # what one step of the outer loop takes
    batch: int  # what the core takes at once
    sample: int = 0  # what an interpolant is planned from; 0 for no interpolant
    stride: int = 0  # what is looked up at once


def _power_of_two(number: float) -> int:
    return 1 << math.floor(math.log2(max(number, 1)))


def _scale() -> int:
    """A CPU wants intermediates that fit its cache. An accelerator wants enough to fill it."""
    return 1 if is_on_cpu() else 256


def cpu_batch_size(job: RowJob, shared: Any) -> int:
    return _power_of_two(2**15 / job.fanout(shared))


def make_plan(job: RowJob, rows: Any, shared: Any, size: int) -> Plan:
    scale, batch, work = _scale(), _scale() * cpu_batch_size(job, shared), job.work(rows, shared)
    worth = scale * _WORTH_INTERPOLATING
    if size * work >= worth and isinstance(job, SmoothJob) and job.is_interpolated():
        leaves, structure = jax.tree.flatten(rows)
        axes = _count_axes(job, structure, tuple(np.size(leaf) > 1 for leaf in leaves))
        if axes in BINS and size >= _FEWEST_ROWS[axes] and size * (work - _LOOK_UP_WORK[axes]) >= worth:
            # Tiles come in few sizes, each 8 times the last, so that few need compiling.
            tile = min(scale * 2**18, WORD * 8 ** int(math.log2(size / WORD) / 3))
            # Rows beyond the sample's range go to the core, so a long job repays a larger sample.
            sample = min(2**18 if size * work >= 1000 * worth else 2**15, 8 * tile)
            return Plan(tile, batch, sample, min(tile, _power_of_two(scale * 2**15 / job.width())))
    return Plan(batch, batch)


@functools.lru_cache(256)
def _count_axes(job: SmoothJob, structure: Any, varies: tuple[bool, ...]) -> int:
    rows = structure.unflatten([jax.ShapeDtypeStruct((2,) * vector, np.float32) for vector in varies])
    return len(jax.eval_shape(lambda rows: chart_axes(job, rows)[1], rows))


def sample_rows(plan: Plan, size: int) -> np.ndarray:
    """Which rows to plan an interpolant from. They are fixed, and scattered so as not to echo a grid."""
    return np.random.default_rng(0).integers(size, size=plan.sample)


def prepare_interpolant(job: Any, plan: Plan, sample: Any, shared: Any, size: Array) -> Interpolant:
    return build_interpolant(job, sample, shared, size / plan.sample, plan.batch)


def index_type(size: int) -> Any:
    return jnp.uint32 if size < 2**32 else jnp.uint64


def fill_in_steps(run: Callable[[Array], Any], size: int, step: int, wanted: Array = None) -> Any:
    """Arrays of `size` rows, from `run(start)` which gives `step` of them. The last step may overlap.

    If only the first `wanted` rows matter, the rest may be left at zero.
    """
    index = index_type(size)
    if size == step:
        return run(index(0))
    traced_once = jax.jit(run)

    def store(count: Array, results: Any) -> Any:
        start = jnp.minimum(index(count) * step, index(size - step))
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, -1), results, traced_once(start)
        )

    outline = traced_once.eval_shape(index(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], size), leaf.dtype), outline)
    return lax.fori_loop(0, -(-(size if wanted is None else wanted) // step), store, empty)


def flatten_rows(results: Any, shape: tuple[int, ...]) -> Any:
    """Results whose last axes have this shape, with one axis in their place."""
    return jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[: leaf.ndim - len(shape)], -1), results)


def select_rows(rows: Any, choose: Callable[[Array], Array]) -> Any:
    return jax.tree.map(lambda leaf: choose(leaf) if leaf.ndim else leaf, rows)


def run_from_interpolant(
    job: Any, plan: Plan, interpolant: Interpolant, rows: Any, shared: Any
) -> tuple[Any, Array]:
    """The job's results on a tile by way of the interpolant, and which rows still need the core."""

    def run(start: Array) -> tuple[Any, Array]:
        part = select_rows(rows, lambda leaf: lax.dynamic_slice_in_dim(leaf, start, plan.stride))
        values, missing = look_up(job, interpolant, part, shared)
        # A row that holds a NaN has no use for the core.
        is_nan = functools.reduce(jnp.logical_or, map(jnp.isnan, jax.tree.leaves(part)))
        values = jax.tree.map(lambda value: jnp.where(is_nan, jnp.nan, value), values)
        return run_finish(job, values, part, shared), missing & ~is_nan

    return fill_in_steps(run, plan.tile, plan.stride)

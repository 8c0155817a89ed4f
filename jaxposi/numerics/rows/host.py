"""Runs a job over NumPy arrays. Tiles have a few fixed sizes, so a new length does not recompile."""

import collections
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxposi.numerics.compiler import quick_to_compile
from jaxposi.numerics.precision import eager_float64, for_any_thread, is_on_cpu, to_working
from jaxposi.numerics.pytree import calls_jax
from jaxposi.numerics.rows import tiles
from jaxposi.numerics.rows.host_tiles import fill_by_tiles, misalignment, pick_rows, read_tile
from jaxposi.numerics.rows.jobs import RowJob, run_direct
from jaxposi.numerics.threads import numpy_as_engine

_ROWS_BETWEEN_PATCHES = 2**22
# NumPy gets through about this much work in the time that XLA takes to compile a job.
_WORK_OF_COMPILING = 2**26
# A NumPy call has the overhead of this many rows. Light jobs compile quickly, so a row counts for at least
# this much work: any job is compiled by 2¹⁸ rows.
_ROWS_IN_A_CALL, _LEAST_WORK = 2**8, 2**8
_uncompiled_work: collections.Counter[Any] = collections.Counter()

_direct = jax.jit(run_direct, static_argnums=(0, 3))
# For a handful of rows that NumPy cannot take, nearly all of the wait is for the compiler.
_direct_unoptimised = jax.jit(run_direct, static_argnums=(0, 3), compiler_options=quick_to_compile(level=0))
_prepare_interpolant = jax.jit(tiles.prepare_interpolant, static_argnums=(0, 1))
_from_interpolant = jax.jit(tiles.run_from_interpolant, static_argnums=(0, 1))


def _map_direct(
    job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...], tile: int, program: Any = _direct
) -> Any:
    @for_any_thread
    def run(start: int, stop: int) -> Any:
        return program(
            job, jax.tree.map(lambda leaf: read_tile(leaf, shape, start, stop, tile), rows), shared, tile
        )

    return fill_by_tiles(run, math.prod(shape), tile)


def _map_on_numpy(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...]) -> Any:
    def run(start: int, stop: int) -> Any:
        size = stop - start
        with numpy_as_engine():
            part = jax.tree.map(lambda leaf: read_tile(leaf, shape, start, stop, size), rows)
            return run_direct(job, part, shared, size)

    return fill_by_tiles(run, math.prod(shape), tiles.cpu_batch_size(job, shared))


def _map_interpolated(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...], plan: tiles.Plan) -> Any:
    size = math.prod(shape)
    # Threads share out the tiles here, so each look-up can be small enough to stay in a core's cache.
    plan = plan._replace(stride=plan.stride // 4)
    sample = to_working(pick_rows(rows, shape, tiles.sample_rows(plan, size)), np.dtype(float))

    blank = jax.tree.map(lambda _: np.array(np.nan), rows)
    with ThreadPoolExecutor(1) as aside:
        # A first call then compiles the program for the missing rows while it compiles the interpolant's.
        aside.submit(for_any_thread(_map_direct), job, blank, shared, (), plan.batch)
        interpolant = _prepare_interpolant(job, plan, sample, shared, np.float64(size))
        shared = jax.device_put(shared)

    @for_any_thread
    def run(start: int, stop: int) -> Any:
        def read(leaf: np.ndarray) -> Any:
            return (
                read_tile(leaf, shape, start, stop, plan.tile) if leaf.size > 1 else np.float64(leaf.item())
            )

        return _from_interpolant(job, plan, interpolant, jax.tree.map(read, rows), shared)

    # After the first, tiles start where JAX can read the largest input in place.
    results, missing = fill_by_tiles(
        run, size, plan.tile, overlap=misalignment(max(jax.tree.leaves(rows), key=np.size))
    )
    return _fill_in(
        results,
        missing,
        lambda rest, size: _map_direct(job, rest, shared, (size,), plan.batch),
        rows,
        shape,
    )


def _fill_in(
    results: Any, missing: np.ndarray, run: Callable[[Any, int], Any], rows: Any, shape: tuple[int, ...]
) -> Any:
    """Overwrites the missing rows of flat results with those of `run(rows, size)`."""
    for start in range(0, len(missing), _ROWS_BETWEEN_PATCHES):
        chosen = start + np.flatnonzero(missing[start : start + _ROWS_BETWEEN_PATCHES])
        if chosen.size:
            exact = run(pick_rows(rows, shape, chosen), chosen.size)
            for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(exact), strict=True):
                result[..., chosen] = leaf
    return results


def _is_worth_compiling(job: RowJob, rows: Any, shared: Any, size: int) -> bool:
    """Once calls of one kind, this one included, have taken as long as compiling would.

    The total then stays within about twice that of the better choice, however many calls follow.
    """
    kind = job, jax.tree.structure((rows, shared))
    _uncompiled_work[kind] += (size + _ROWS_IN_A_CALL) * max(job.work(rows, shared), _LEAST_WORK)
    return _uncompiled_work[kind] > job.program_length * _WORK_OF_COMPILING


def _map_rows(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    is_worth_compiling = _is_worth_compiling(job, rows, shared, size)
    if not (is_worth_compiling or job.calls_jax or calls_jax((rows, shared))):
        return _map_on_numpy(job, rows, shared, shape)
    with eager_float64():
        plan = tiles.make_plan(job, rows, shared, size)
        if plan.sample:
            return _map_interpolated(job, rows, shared, shape, plan)
        if size > plan.batch // 8:
            return _map_direct(job, rows, shared, shape, plan.batch)
        program = _direct if is_worth_compiling or not is_on_cpu() else _direct_unoptimised
        return _map_direct(job, rows, shared, shape, max(1, plan.batch // 64), program)


def map_on_host(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...]) -> Any:
    rows, shared = jax.tree.map(np.asarray, rows), to_working(shared, np.dtype(float))
    if math.prod(shape) == 0:
        like = map_on_host(job, jax.tree.map(lambda _: np.nan, rows), shared, ())
        return jax.tree.map(lambda leaf: np.empty((*np.shape(leaf), *shape)), like)
    if (bulk := job.in_bulk(rows, shared)) is None:
        results = _map_rows(job, rows, shared, shape)
    else:
        results, missing = tiles.flatten_rows(bulk, shape)
        _fill_in(results, missing, lambda rest, size: _map_rows(job, rest, shared, (size,)), rows, shape)
    return jax.tree.map(lambda leaf: leaf.reshape((*leaf.shape[:-1], *shape))[()], results)

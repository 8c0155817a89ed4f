"""Runs a job over NumPy arrays. Tiles have a few fixed sizes, so a new length does not recompile."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxposi.numerics import tiles
from jaxposi.numerics.jobs import RowJob, run_direct
from jaxposi.numerics.precision import eager_float64, to_working

_MAX_THREADS = 16
_ROWS_BETWEEN_PATCHES = 2**22

# On a handful of rows the wait is all for the compiler, and these options cut it to a fifth.
_QUICK_TO_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    _QUICK_TO_COMPILE["xla_cpu_use_fusion_emitters"] = False
_direct = jax.jit(run_direct, static_argnums=(0, 3))
_direct_unoptimised = jax.jit(run_direct, static_argnums=(0, 3), compiler_options=_QUICK_TO_COMPILE)
_prepare_table = jax.jit(tiles.prepare_table, static_argnums=(0, 1))
_from_table = jax.jit(tiles.run_from_table, static_argnums=(0, 1))


def _read(array: np.ndarray, shape: tuple[int, ...], start: int, stop: int, tile: int) -> np.ndarray:
    """Rows `start` to `stop` of the broadcast array as float64, the last repeated to fill the tile."""
    # JAX takes a buffer without copying it if it starts on a 64-byte boundary.
    spare = np.empty(tile + 8)
    out = spare[-spare.__array_interface__["data"][0] % 64 // 8 :][:tile]
    if array.size == 1:
        out[:] = array.reshape(())
        return out
    if array.shape == shape and (array.ndim == 1 or array.flags.c_contiguous):
        out[: stop - start] = array.reshape(-1)[start:stop]
    else:
        _copy_range(np.broadcast_to(array, shape), start, out[: stop - start])
    out[stop - start :] = out[stop - start - 1]
    return out


def _copy_range(array: np.ndarray, start: int, out: np.ndarray) -> None:
    """`out[:] = array.flat[start:]`, but by whole slices, which is ten times as fast."""
    if array.ndim == 1:
        out[:] = array[start : start + len(out)]
        return
    inner = array[0].size
    row, offset = divmod(start, inner)
    head = min(len(out), inner - offset)
    whole, tail = divmod(len(out) - head, inner)
    _copy_range(array[row], offset, out[:head])
    out[head : len(out) - tail].reshape(whole, *array.shape[1:])[:] = array[row + 1 : row + 1 + whole]
    if tail:
        _copy_range(array[row + 1 + whole], 0, out[-tail:])


def _pick(rows: Any, shape: tuple[int, ...], chosen: np.ndarray) -> Any:
    """The rows at these flat positions. A value that all rows have in common stays a scalar."""
    index = np.unravel_index(chosen, shape)
    return jax.tree.map(
        lambda leaf: np.broadcast_to(leaf, shape)[index] if leaf.size > 1 else leaf.reshape(()), rows
    )


def _in_threads(work: Callable[[int], Any], starts: range) -> list[Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(cores, _MAX_THREADS))
    try:
        return list(pool.map(work, starts))
    finally:
        pool.shutdown(cancel_futures=True)


def _fill(run: Callable[[int, int], Any], size: int, tile: int, threaded: bool = True) -> Any:
    """NumPy arrays of `size` rows, from `run(start, stop)` on each tile."""

    def values_from(start: int) -> Any:
        stop = min(start + tile, size)
        with eager_float64():
            return jax.tree.map(lambda leaf: np.asarray(leaf)[..., : stop - start], run(start, stop))

    def store(start: int, values: Any) -> None:
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(values), strict=True):
            result[..., start : start + tile] = leaf

    first = values_from(0)
    results = jax.tree.map(lambda leaf: np.empty((*leaf.shape[:-1], size), leaf.dtype), first)
    store(0, first)
    if threaded and size > 2 * tile:
        _in_threads(lambda start: store(start, values_from(start)), range(tile, size, tile))
    else:
        for start in range(tile, size, tile):
            store(start, values_from(start))
    return results


def _map_direct(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...], batch: int, is_few: bool) -> Any:
    program, tile = (_direct_unoptimised, max(1, batch // 128)) if is_few else (_direct, batch)

    def run(start: int, stop: int) -> Any:
        return program(
            job, jax.tree.map(lambda leaf: _read(leaf, shape, start, stop, tile), rows), shared, tile
        )

    return _fill(run, math.prod(shape), tile, threaded=not is_few)


def _map_tabulated(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...], plan: tiles.Plan) -> Any:
    size = math.prod(shape)
    # Threads share out the tiles here, so each look-up can be small enough to stay in a core's cache.
    plan = plan._replace(tile=min(plan.tile, 4 * plan.stride), stride=plan.stride // 4)
    sample = to_working(_pick(rows, shape, tiles.sample_rows(plan, size)), np.dtype(float))
    with eager_float64():
        table = _prepare_table(job, plan, sample, shared, np.float64(size))
        shared = jax.device_put(shared)

    def run(start: int, stop: int) -> Any:
        def read(leaf: np.ndarray) -> Any:
            return _read(leaf, shape, start, stop, plan.tile) if leaf.size > 1 else np.float64(leaf.item())

        return _from_table(job, plan, table, jax.tree.map(read, rows), shared)

    results, missing = _fill(run, size, plan.tile)
    for start in range(0, size, _ROWS_BETWEEN_PATCHES):
        chosen = start + np.flatnonzero(missing[start : start + _ROWS_BETWEEN_PATCHES])
        if chosen.size:
            exact = _map_direct(
                job, _pick(rows, shape, chosen), shared, chosen.shape, plan.batch, is_few=False
            )
            for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(exact), strict=True):
                result[..., chosen] = leaf
    return results


def map_on_host(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    rows, shared = jax.tree.map(np.asarray, rows), to_working(shared, np.dtype(float))
    if size == 0:
        like = map_on_host(job, jax.tree.map(lambda _: np.nan, rows), shared, ())
        return jax.tree.map(lambda leaf: np.empty((*np.shape(leaf), *shape)), like)
    plan = tiles.make_plan(job, rows, shared, size)
    if plan.sample:
        results = _map_tabulated(job, rows, shared, shape, plan)
    else:
        results = _map_direct(job, rows, shared, shape, plan.batch, is_few=size <= plan.batch // 4)
    return jax.tree.map(lambda leaf: leaf.reshape((*leaf.shape[:-1], *shape))[()], results)

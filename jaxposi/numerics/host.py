"""Runs a job over NumPy arrays. Tiles have a few fixed sizes, so a new length does not recompile."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxposi.numerics.jobs import RowJob
from jaxposi.numerics.precision import eager_float64, to_working
from jaxposi.numerics.tiles import Plan, make_plan, prepare_table, run_tile, sample_rows

_MAX_THREADS = 8


def _read(array: np.ndarray, shape: tuple[int, ...], start: int, stop: int, tile: int) -> np.ndarray:
    """Rows `start` to `stop` of the broadcast array as float64, the last repeated to fill the tile."""
    # JAX takes a buffer without copying it if it starts on a 64-byte boundary.
    spare = np.empty(tile + 8)
    out = spare[-spare.ctypes.data % 64 // 8 :][:tile]
    if array.size == 1:
        out[:] = array.reshape(())
        return out
    if array.shape == shape and (array.ndim == 1 or array.flags.c_contiguous):
        out[: stop - start] = array.reshape(-1)[start:stop]
    else:
        runs = np.nditer(np.broadcast_to(array, shape), ["external_loop", "buffered", "ranged"], order="C")
        runs.iterrange, filled = (start, stop), 0
        for run in runs:
            out[filled : filled + len(run)] = run
            filled += len(run)
    out[stop - start :] = out[stop - start - 1]
    return out


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_host(job: RowJob, rows: Any, shared: Any, shape: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    rows, shared = jax.tree.map(np.asarray, rows), to_working(shared, np.dtype(float))
    if size == 0:
        like = map_on_host(job, jax.tree.map(lambda _: np.nan, rows), shared, ())
        return jax.tree.map(lambda leaf: np.empty((*np.shape(leaf), *shape)), like)
    plan, table = make_plan(job, rows, shared, size), None
    small = max(1, plan.tile // 64)
    if size <= 8 * small and not plan.sample:
        plan = Plan(small)

    def is_common(leaf: np.ndarray) -> bool:
        return leaf.size == 1 and plan.sample > 0

    def run(start: int) -> Any:
        stop = min(start + plan.tile, size)
        tile = jax.tree.map(
            lambda leaf: (
                np.float64(leaf.item()) if is_common(leaf) else _read(leaf, shape, start, stop, plan.tile)
            ),
            rows,
        )
        with eager_float64():
            return jax.tree.map(
                lambda leaf: np.asarray(leaf)[..., : stop - start], run_tile(job, plan, table, tile, shared)
            )

    if plan.sample:
        chosen = np.unravel_index(sample_rows(plan, size), shape)
        sample = jax.tree.map(
            lambda leaf: np.float64(leaf.item() if is_common(leaf) else np.broadcast_to(leaf, shape)[chosen]),
            rows,
        )
        with eager_float64():
            table = prepare_table(job, plan, sample, shared, np.float64(size))

    first = run(0)
    results = jax.tree.map(lambda leaf: np.empty((*leaf.shape[:-1], size), leaf.dtype), first)

    def store(start: int, values: Any) -> None:
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(values), strict=True):
            result[..., start : start + plan.tile] = leaf

    store(0, first)
    if size > plan.tile:
        pool = ThreadPoolExecutor(min(_cores(), _MAX_THREADS))
        try:
            for _ in pool.map(lambda start: store(start, run(start)), range(plan.tile, size, plan.tile)):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
    return jax.tree.map(lambda leaf: leaf.reshape((*leaf.shape[:-1], *shape))[()], results)

"""Cuts NumPy arrays into tiles of one size, and gathers the results of threads that work on them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxposi.numerics.precision import eager_float64

_MAX_THREADS = 16


def read_tile(array: np.ndarray, shape: tuple[int, ...], start: int, stop: int, tile: int) -> np.ndarray:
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


def pick_rows(rows: Any, shape: tuple[int, ...], chosen: np.ndarray) -> Any:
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


def fill_by_tiles(run: Callable[[int, int], Any], size: int, tile: int, threaded: bool = True) -> Any:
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

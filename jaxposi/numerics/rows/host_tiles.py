"""Cuts NumPy arrays into tiles of one size, and gathers the results of threads that work on them."""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxposi.numerics.threads import in_threads


def misalignment(array: np.ndarray) -> int:
    """How many float64 numbers past a 64-byte boundary the array starts. JAX copies it unless none."""
    return array.__array_interface__["data"][0] % 64 // 8


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    spare = np.empty(math.prod(shape) + 8)
    return spare[8 - misalignment(spare) :][: math.prod(shape)].reshape(shape)


def read_tile(array: np.ndarray, shape: tuple[int, ...], start: int, stop: int, tile: int) -> np.ndarray:
    """Rows `start` to `stop` of the broadcast array as float64, the last repeated to fill the tile."""
    is_in_order = array.shape == shape and (array.ndim == 1 or array.flags.c_contiguous)
    own = array.reshape(-1)[start:stop] if is_in_order else None
    if own is not None and own.size == tile and own.dtype == float and not misalignment(own):
        return own
    out = aligned_empty((tile,))
    if array.size == 1:
        out[:] = array.reshape(())
        return out
    if own is not None:
        out[: stop - start] = own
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


def fill_by_tiles(
    run: Callable[[int, int], Any], size: int, tile: int, overlap: int = 0, results: Any = None
) -> Any:
    """NumPy arrays of `size` rows, from `run(start, stop)` on each tile. The first two may overlap.

    A caller that knows their types may make the `results`. Its own heap is likelier to have pages ready.
    """
    allocating = threading.Lock()

    def store(start: int) -> None:
        nonlocal results
        stop = min(start + tile, size)
        values = jax.tree.map(np.asarray, run(start, stop))
        with allocating:
            if results is None:
                results = jax.tree.map(lambda leaf: np.empty((*leaf.shape[:-1], size), leaf.dtype), values)
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(values), strict=True):
            result[..., start:stop] = leaf[..., : stop - start]

    # The overlap must not cost a tile more.
    starts = [0, *range(tile - min(overlap, -size % tile), size, tile)] if size > tile else [0]
    in_threads(store, starts)
    return results

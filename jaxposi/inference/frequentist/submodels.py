"""The largest |t| over all coefficients of all submodels, for many draws of the noise.

Both searches take a design with unit-norm columns, and noise draws of unit norm as columns. They
use NumPy, whose integer loops are faster here than XLA's and need no compilation.
"""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

MAX_LATTICE_COLUMNS = 22
# A column whose residual is shorter than this lies in the span of the others.
_DEPENDENT = 1e-7
# Sums of squares lie in [0, 1]. As 16-bit integers they keep four digits and halve the memory traffic.
_UNIT = 2.0**16 - 64
_MOST_DRAWS_AT_ONCE = 256
# Counts of sums of squares: all that a thread holds, a slab that fits the cache, and a matrix product
# too small for BLAS to start threads.
_HELD, _SLAB, _PRODUCT = 2**26, 2**18, 2**13


def lattice_cost(columns: int) -> float:
    """The work of `search_lattice` for one draw: a comparison for each column of each submodel."""
    return 0.12 * columns * 2.0**columns if columns <= MAX_LATTICE_COLUMNS else math.inf


def tree_cost(columns: int, rank: int, max_size: int) -> float:
    """The work of `search_tree` for one draw, in the same units: a matrix product at each node."""
    nodes = sum(math.comb(columns, size) for size in range(min(max_size, 60)))
    return min(nodes, 10**30) * (10 + columns * (0.3 + 0.02 * rank))


def _normalised(vectors: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > _DEPENDENT, length, np.inf)


def _added_directions(design: np.ndarray) -> list[np.ndarray]:
    """Entry k holds, for each subset of the first k columns, the direction that column k adds."""
    directions, residuals = [], design.T[None]
    while True:
        added = _normalised(residuals[:, 0])
        directions.append(added.astype(np.float32))
        residuals = residuals[:, 1:]
        if residuals.shape[1] == 0:
            return directions
        residuals = np.concatenate([residuals, residuals - (residuals @ added[:, :, None]) * added[:, None]])


def search_lattice(design: np.ndarray, noise: np.ndarray, max_size: int) -> np.ndarray:
    """Visit all 2^p submodels, each indexed by the bits of its columns.

    A squared t is the drop in the fitted sum of squares when one column leaves. So each submodel
    needs one inner product, not one per coefficient. A rank-deficient submodel only repeats the
    statistics of full-rank ones.
    """
    columns = design.shape[1]
    count = 2**columns
    width = min(_MOST_DRAWS_AT_ONCE, _HELD // count)
    slab = min(count, _SLAB // width)
    directions = np.concatenate([np.zeros((1, len(design)), np.float32), *_added_directions(design)])
    too_large = (np.bitwise_count(np.arange(count)) > max_size).reshape(-1, slab)

    def search(block: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The submodels go by in slabs, which stay in cache while all their statistics are taken."""
        largest = np.zeros((slab, width), np.uint16)
        for index, own in enumerate(fitted):
            added = directions[index * slab :][:slab].reshape(-1, min(slab, _PRODUCT // width), len(block))
            t = (added @ block).reshape(own.shape)
            own[:] = np.square(t, out=t)
            smaller = [fitted[index - (1 << bit)] for bit in range(index.bit_length()) if index >> bit & 1]
            if smaller:
                own += smaller[-1]
            else:
                for bit in range(slab.bit_length() - 1):
                    own[1 << bit : 2 << bit] += own[: 1 << bit]
            lowest = functools.reduce(np.minimum, smaller, own) if smaller else own.copy()
            for bit in range(slab.bit_length() - 1):
                with_column = lowest.reshape(-1, 2, width << bit)[:, 1]
                np.minimum(with_column, own.reshape(-1, 2, width << bit)[:, 0], out=with_column)
            drops = np.subtract(own, lowest, out=lowest)
            drops[too_large[index]] = 0
            np.maximum(largest, drops, out=largest)
        return largest.max(0)

    def search_all(blocks: np.ndarray) -> list[np.ndarray]:
        np.setbufsize(16)  # in this thread only; NumPy would copy short strided runs into a buffer
        fitted = np.empty((count // slab, slab, width), np.uint16)
        return [search(block, fitted) for block in blocks]

    scaled = np.pad(noise * math.sqrt(_UNIT), [(0, 0), (0, -noise.shape[1] % width)])
    blocks = np.stack(np.hsplit(scaled.astype(np.float32), scaled.shape[1] // width))
    workers = min(os.cpu_count() or 1, 8, len(blocks))
    with ThreadPoolExecutor(workers) as pool:
        largest = np.concatenate(list(pool.map(search_all, np.array_split(blocks, workers))), axis=None)
    return np.sqrt(largest[: noise.shape[1]] / _UNIT)


def search_tree(design: np.ndarray, noise: np.ndarray, max_size: int) -> np.ndarray:
    """Visit only the small submodels: adjust all columns for each set of fewer than `max_size`."""
    noise = noise.astype(np.float32)
    largest = np.zeros(noise.shape[1], np.float32)

    def visit(residuals: np.ndarray, first: int, size: int) -> None:
        directions = _normalised(residuals)
        for start in range(0, len(directions), 256):
            t = directions[start : start + 256].astype(np.float32) @ noise
            np.maximum(largest, np.abs(t, out=t).max(0), out=largest)
        if size < max_size:
            for column in first + np.flatnonzero(directions[first:].any(1)):
                added = directions[column]
                visit(residuals - np.outer(residuals @ added, added), int(column) + 1, size + 1)

    visit(design.T, 0, 1)
    return largest.astype(float)

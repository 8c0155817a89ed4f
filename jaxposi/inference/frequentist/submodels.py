"""The largest |t| over all coefficients of all submodels, for many draws of the noise.

Both searches take a design with unit-norm columns, and noise draws of unit norm as columns. They
use NumPy: its integer SIMD loops beat XLA's here several times over, and need no compilation.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

MAX_LATTICE_COLUMNS = 22
# A column whose residual is shorter than this lies in the span of the others.
_DEPENDENT = 1e-7
# Sums of squares lie in [0, 1]. As 16-bit integers they keep four digits and halve the memory traffic.
_UNIT = 2.0**16 - 64


def lattice_cost(columns: int) -> float:
    """Rough nanoseconds a draw for `search_lattice`."""
    return 0.12 * columns * 2.0**columns if columns <= MAX_LATTICE_COLUMNS else math.inf


def tree_cost(columns: int, rank: int, max_size: int) -> float:
    """Rough nanoseconds a draw for `search_tree`."""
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
    directions, count = _added_directions(design), 2**columns
    too_large = np.flatnonzero(np.bitwise_count(np.arange(count)) > max_size)
    width = min(max(2**21 // count, 64), 2**25 // count, noise.shape[1])

    def search(block: np.ndarray) -> np.ndarray:
        draws = block.shape[1]
        fitted, lowest = np.zeros((2, count, draws), np.uint16)
        # Slices of this height stay in cache, and are too small for BLAS to start threads of its own.
        rows = 2 ** max(int(math.log2(2**18 / (draws * len(block)))), 0)
        for added in directions:
            half = len(added)
            for start in range(0, half, rows):
                t = added[start : start + rows] @ block
                fitted[half + start : half + start + len(t)] = np.multiply(t, t, out=t)
            fitted[half : 2 * half] += fitted[:half]
            lowest[half : 2 * half] = fitted[:half]
        for bit in range(columns - 1):
            with_column = lowest[2 << bit :].reshape(-1, 2, draws << bit)[:, 1]
            np.minimum(with_column, fitted[2 << bit :].reshape(-1, 2, draws << bit)[:, 0], out=with_column)
        drops = np.subtract(fitted, lowest, out=lowest)
        drops[too_large] = 0
        return drops.reshape(min(count, 256), -1).max(0).reshape(-1, draws).max(0)

    scaled = (noise * math.sqrt(_UNIT)).astype(np.float32)
    blocks = [scaled[:, start : start + width].copy() for start in range(0, noise.shape[1], width)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return np.sqrt(np.concatenate(list(pool.map(search, blocks))) / _UNIT)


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

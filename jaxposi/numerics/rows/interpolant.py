"""A piecewise polynomial that approximates a job's core: its layout, and how rows are looked up.

The axes are the job's chart coordinates, cut into equal bins. Each cell is a box of bins with a
polynomial of its own. Rows in no cell are left to the core itself.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.precision import Array, is_on_cpu
from jaxposi.numerics.pytree import Pytree, static
from jaxposi.numerics.rows.jobs import SmoothJob
from jaxposi.numerics.rows.polynomials import evaluate_lanes, join_lanes

# The bins along each axis, by the number of axes.
BINS = {1: (4096,), 2: (256, 64), 3: (128, 16, 32)}


class Binning(NamedTuple):
    """Where the bins start on each axis, and how many there are to a unit."""

    origin: Array
    density: Array

    def locate(self, axes: list[Array]) -> tuple[list[Array], list[Array], Array]:
        """Positions in bins, the bins themselves, and whether each row is within range."""
        positions: list[Array] = []
        bins: list[Array] = []
        within: Array = True
        for index, (axis, count) in enumerate(zip(axes, BINS[len(axes)], strict=True)):
            position = (axis - self.origin[index]) * self.density[index]
            within &= (position >= 0) & (position <= count + 1e-4)
            positions.append(position)
            bins.append(jnp.minimum(position, count - 1).astype(jnp.int32))
        return positions, bins, within


class Interpolant(Pytree):
    binning: Binning
    is_empty: Array
    cell_of_bin: Array  # flat over (branch, *bins), with a last entry for rows out of range; 0 is no cell
    centres: Array  # (axes, cells), in bins
    half_widths: Array  # (axes, cells)
    coefficients: Array  # (cells, terms, values * lanes)
    structure: Any = static()  # of the core's values
    shapes: tuple[tuple[int, ...], ...] = static()  # of those values, less the axis of the rows


def chart_axes(job: SmoothJob, rows: Any) -> tuple[Array, list[Array], Callable[[list[Array]], Any]]:
    """Each row's branch and varying coordinates, and a way to put others in their place."""
    branch, coordinates = job.to_chart(rows)
    leaves, structure = jax.tree.flatten(coordinates)

    def replace(axes: list[Array]) -> Any:
        supply = iter(axes)
        return jax.tree.unflatten(structure, [next(supply) if jnp.ndim(leaf) else leaf for leaf in leaves])

    return branch, [leaf for leaf in leaves if jnp.ndim(leaf)], replace


def take(array: Array, index: Array) -> Array:
    """`array[index]`. Gathers that share one untouched index fuse into a single loop."""
    if isinstance(index, np.ndarray):
        return array[index]
    axes = lax.GatherDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
    return lax.gather(array, index[:, None], axes, (1, *array.shape[1:]), mode="promise_in_bounds")


def _sizes_by_pass(interpolant: Interpolant) -> list[list[int]]:
    """How many polynomials each of the core's values has, grouped by the pass that evaluates them.

    Single ones share a pass, to fill a vector register. A value with many, such as a row of partial
    derivatives, has a pass of its own, which the compiler drops if the caller ignores that value.
    """
    runs = itertools.groupby(map(math.prod, interpolant.shapes))
    return [sizes for size, run in runs for sizes in ([list(run)] if size == 1 else [[size] for _ in run])]


def _passes(interpolant: Interpolant) -> list[slice]:
    ends = np.cumsum([0, *map(sum, _sizes_by_pass(interpolant))])
    ends *= interpolant.coefficients.shape[-1] // ends[-1]
    return [slice(*pair) for pair in itertools.pairwise(ends.tolist())]


def look_up(job: SmoothJob, interpolant: Interpolant, rows: Any, shared: Any) -> tuple[Any, Array]:
    """The core's values from the interpolant, and which rows it does not cover."""
    branch, axes, _ = chart_axes(job, rows)
    flat = job.fold(branch, rows, shared)
    positions, bins, within = interpolant.binning.locate(axes)
    for index, count in zip(bins, BINS[len(axes)], strict=True):
        flat = flat * count + index
    flat = jnp.where(within, flat, len(interpolant.cell_of_bin) - 1)

    passes = _passes(interpolant)

    def evaluate(cell: Array, point: list[Array], columns: slice) -> Array:
        return evaluate_lanes(lambda term: take(interpolant.coefficients[:, term, columns], cell), point)

    def gather() -> tuple[Array, list[Array], list[Array]]:
        cell = take(interpolant.cell_of_bin, flat)
        point = [
            (position - take(centres, cell)) / take(half_widths, cell)
            for position, centres, half_widths in zip(
                positions, interpolant.centres, interpolant.half_widths, strict=True
            )
        ]
        return cell, point, [evaluate(cell, point, columns) for columns in passes]

    def nothing() -> tuple[Array, list[Array], list[Array]]:
        widths = [columns.stop - columns.start for columns in passes]
        return 0 * flat, positions, [jnp.zeros((len(flat), width), positions[0].dtype) for width in widths]

    # The branch fences off the gathers. Fused with the arithmetic around them, neither is vectorised.
    cell, point, lanes = lax.cond(interpolant.is_empty, nothing, gather) if is_on_cpu() else gather()
    parts = [
        part
        for each, sizes in zip(lanes, _sizes_by_pass(interpolant), strict=True)
        for part in lax.split(join_lanes(each, point), sizes)
    ]
    values = [part.reshape(*shape, -1) for part, shape in zip(parts, interpolant.shapes, strict=True)]
    return interpolant.structure.unflatten(values), cell == 0

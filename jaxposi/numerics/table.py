"""A piecewise polynomial that stands in for a job's core, refined where the rows are.

The axes are the job's chart coordinates. A cell is halved until its polynomial meets the job's
tolerance, but only while a sample shows enough rows in it to repay the work. Rows in no finished
cell are left to the core itself, so a table can cost time but not accuracy.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.jobs import RowJob, run_core
from jaxposi.numerics.polynomials import horner, stencil
from jaxposi.numerics.precision import Array, by_precision

# Cells are unions of bins. By the number of axes: the bins along each, and the most cells.
BINS = {1: (4096,), 2: (256, 64), 3: (128, 16, 32)}
_CAPACITY = {1: 512, 2: 4096, 3: 4096}
_FIRST_CELLS = 4


class Table(NamedTuple):
    origin: Array  # (axes,): where the bins start
    density: Array  # (axes,): bins per unit of each coordinate
    cell_of_bin: Array  # flat over (branch, *bins); 0 where no cell is finished
    frames: Array  # (cells, 2 * axes): each cell's centre and inverse half width, in bins
    coefficients: Any  # like the core's values, with (cells, terms) in place of the rows


class _Cells(NamedTuple):
    branch: Array  # (cells,)
    start: Array  # (cells, axes), in bins
    size: Array  # (cells, axes)


def chart_axes(job: RowJob, rows: Any) -> tuple[Array, list[Array], Callable[[list[Array]], Any]]:
    """Each row's branch and varying coordinates, and a way to put others in their place."""
    branch, coordinates = job.to_chart(rows)
    leaves, structure = jax.tree.flatten(coordinates)

    def replace(axes: list[Array]) -> Any:
        supply = iter(axes)
        return structure.unflatten([next(supply) if jnp.ndim(leaf) else leaf for leaf in leaves])

    return branch, [leaf for leaf in leaves if jnp.ndim(leaf)], replace


def _degree(like: Array) -> int:
    return by_precision(like, 7, 5)


def _extent(sample: Array) -> tuple[Array, Array]:
    """The range that all quarters of the sample span, so that a few wild rows do not stretch it."""
    quarters = sample.reshape(len(sample), 4, -1)
    finite = jnp.isfinite(quarters)
    low = jnp.where(finite, quarters, jnp.inf).min(2).max(1)
    high = jnp.where(finite, quarters, -jnp.inf).max(2).min(1)
    return low, jnp.maximum(high - low, 1e-6 * (1 + jnp.abs(low)))


def _locate(axes: list[Array], origin: Array, density: Array) -> tuple[list[Array], list[Array], Array]:
    """Positions in bins, their whole parts, and whether each row is within the table's range."""
    bins = BINS[len(axes)]
    positions = [(axis - origin[i]) * density[i] for i, axis in enumerate(axes)]
    within = True
    for position, count in zip(positions, bins, strict=True):
        within &= (position >= 0) & (position <= count + 1e-4)
    whole = [
        jnp.minimum(position.astype(jnp.int32), count - 1)
        for position, count in zip(positions, bins, strict=True)
    ]
    return positions, whole, within


def _frames(job: RowJob, cells: _Cells, dtype: np.dtype) -> tuple[Array, Array]:
    """The centres and half widths of the boxes that the cells are fitted on."""
    low, high = cells.start.astype(dtype), (cells.start + cells.size).astype(dtype)
    if job.has_kinks():
        # A kink that bulges into a cell between two nodes must first cross this margin.
        margin = 0.1 * (high - low)
        low, high = (
            jnp.maximum(low - margin, 0),
            jnp.minimum(high + margin, np.array(BINS[low.shape[1]], dtype)),
        )
    # Nodes stay off the table's edge, which may belong to another branch.
    return (low + high) / 2, (high - low) / 2 * by_precision(low, 1 - 1e-7, 1 - 5e-4)


def _paint(cells: _Cells, finished: Array, branches: int) -> Array:
    """Each bin's finished cell, by marking the cells' corners and summing along every axis."""
    bins = BINS[cells.start.shape[1]]
    corners = np.array(list(itertools.product((0, 1), repeat=len(bins))), np.int32)
    where = cells.start + corners[:, None] * cells.size
    marks = (
        jnp.where(finished, jnp.arange(len(finished), dtype=jnp.int32), 0) * (-1) ** corners.sum(1)[:, None]
    )
    image = jnp.zeros((branches, *bins), jnp.int32)
    image = image.at[cells.branch, *jnp.moveaxis(where, -1, 0)].add(marks.astype(jnp.int32), mode="drop")
    for axis in range(1, image.ndim):
        image = jnp.cumsum(image, axis, dtype=jnp.int32)
    return image.astype(jnp.int16).ravel()


def build_table(job: RowJob, sample: Any, shared: Any, rows_per_sample: Array, batch: int) -> Table:
    """Tabulate the job's core for the rows that `sample` was drawn from, about `batch` rows at a time."""
    sample_branch, sample_axes, replace_axes = chart_axes(job, sample)
    dimensions, dtype = len(sample_axes), sample_axes[0].dtype
    bins, capacity = np.array(BINS[dimensions], np.int32), _CAPACITY[dimensions]
    rule = jax.tree.map(
        lambda matrix: jnp.asarray(matrix, dtype), stencil(dimensions, _degree(sample_axes[0]))
    )
    points = rule.points.shape[1]
    group = min(max(1, batch // points), capacity // 8)
    origin, span = _extent(jnp.stack(sample_axes))
    density = bins.astype(dtype) / span
    _, whole, within = _locate(sample_axes, origin, density)
    sample_bins = jnp.stack(whole, 1)

    def fit(cells: _Cells) -> tuple[Any, Array]:
        """A group's coefficients, and its error in tolerances, shared out among the axes."""
        centre, half = _frames(job, cells, dtype)
        nodes = (centre[..., None] + half[..., None] * rule.points) / density[:, None] + origin[:, None]
        axes = [nodes[:, axis].ravel() for axis in range(dimensions)]
        rows = job.from_chart(jnp.repeat(cells.branch, points), replace_axes(axes))
        values = run_core(job, rows, shared, group * points)

        def by_cell(leaf: Array) -> Array:
            return leaf.reshape(*leaf.shape[:-1], group, points)

        def fit_one(leaf: Array, tolerance: Array) -> tuple[Array, Array]:
            # Taking out a cell's first value keeps a constant exact, and spares float32 a large offset.
            offset = by_cell(leaf)[..., :1]
            matrix = jnp.concatenate([rule.to_coefficients, rule.to_dropped]).T
            terms = jnp.matmul(by_cell(leaf) - offset, matrix, precision=lax.Precision.HIGHEST)
            kept, dropped = jnp.split(terms, [len(rule.to_coefficients)], -1)
            allowed = by_cell(jnp.broadcast_to(tolerance, leaf.shape)).min(-1, keepdims=True)
            error = (jnp.abs(dropped)[..., None] * rule.blame).sum(-2) / (allowed + jnp.finfo(dtype).tiny)
            return kept.at[..., -1:].add(offset), error.reshape(-1, group, dimensions)

        leaves, structure = jax.tree.flatten(values)
        coefficients, errors = zip(
            *map(fit_one, leaves, jax.tree.leaves(job.tolerance(values, rows))), strict=True
        )
        errors = jnp.where(jnp.isfinite(errors := jnp.concatenate(errors)), errors, jnp.inf)
        worst = errors.sum(-1).argmax(0)
        return structure.unflatten(coefficients), errors[worst, jnp.arange(group)]

    def admit(cells: _Cells, count: Array, candidates: _Cells, choice: Array) -> tuple[_Cells, Array, Array]:
        """Append the candidates that hold enough rows. `choice` is each sample row's candidate, or -1."""
        tally = jnp.zeros(len(candidates.branch), jnp.int32).at[choice].add(jnp.int32(choice >= 0))
        worth = tally.astype(dtype) * rows_per_sample >= 1.5 * points
        slot = count + jnp.cumsum(worth, dtype=jnp.int32) - 1
        worth &= slot < capacity - group
        slot = jnp.where(worth, slot, capacity)
        cells = jax.tree.map(lambda old, new: old.at[slot].set(new, mode="drop"), cells, candidates)
        return (
            cells,
            count + worth.sum(dtype=jnp.int32),
            jnp.where((choice >= 0) & worth[choice], slot[choice], 0),
        )

    def refine(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Fit the cells from `first` to `count`, and queue the halves of those that fail."""
        cells, first, count, owner, coefficients, errors = state

        def fit_group(index: Array, stored: tuple[Any, Array]) -> tuple[Any, Array]:
            at = first + index * group
            # The last group is filled up with repeats, which are as quick as the cell they copy.
            chosen = jnp.minimum(at + jnp.arange(group), count - 1)
            fitted = fit(jax.tree.map(lambda field: field[chosen], cells))
            return jax.tree.map(
                lambda old, new: lax.dynamic_update_slice_in_dim(old, new, at, -2), stored, fitted
            )

        coefficients, errors = lax.fori_loop(
            0, (count - first + group - 1) // group, fit_group, (coefficients, errors)
        )
        # Where values are not finite there is no blame to go by, so the longest side is halved.
        blame = jnp.where(jnp.isfinite(errors), errors, (cells.size / bins).astype(dtype))
        axis = jnp.where(cells.size > 1, blame, -1).argmax(1)
        hopeless = jnp.where(cells.size > 1, 0, blame).sum(1) > jnp.maximum(1, blame.sum(1) / 2)
        splits = (errors.sum(1) > 1) & (cells.size > 1).any(1) & ~hopeless
        cut = jnp.where(axis[:, None] == jnp.arange(dimensions), cells.size // 2, 0)
        halves = _Cells(
            jnp.tile(cells.branch, 2),
            jnp.concatenate([cells.start, cells.start + cut]),
            jnp.tile(cells.size - cut, (2, 1)),
        )
        in_second = (sample_bins >= (cells.start + cut)[owner]).all(1)
        choice = jnp.where((owner > 0) & splits[owner], owner + capacity * jnp.int32(in_second), -1)
        cells, new_count, owner = admit(cells, count, halves, choice)
        return cells, count, new_count, owner, coefficients, errors

    # Cell 0 stays empty, and stands for "no cell".
    size = np.array([bins[0] // _FIRST_CELLS, *bins[1:]], np.int32)
    index = np.arange(job.branches() * _FIRST_CELLS, dtype=np.int32)
    starts = np.outer(index % _FIRST_CELLS, size * (np.arange(dimensions) == 0)).astype(np.int32)
    roots = _Cells(index // _FIRST_CELLS, starts, np.tile(size, (len(index), 1)))
    cells = jax.tree.map(lambda field: jnp.ones((capacity, *field.shape[1:]), jnp.int32), roots)
    choice = jnp.where(within, sample_branch * _FIRST_CELLS + whole[0] // size[0], -1)
    cells, count, owner = admit(cells, jnp.int32(1), roots, choice)

    shapes = jax.eval_shape(fit, jax.tree.map(lambda field: field[:group], cells))[0]
    coefficients = jax.tree.map(
        lambda leaf: jnp.zeros((*leaf.shape[:-2], capacity, leaf.shape[-1]), dtype), shapes
    )
    state = (
        cells,
        jnp.int32(1),
        count,
        owner,
        coefficients,
        jnp.full((capacity, dimensions), jnp.inf, dtype),
    )
    cells, _, count, _, coefficients, errors = lax.while_loop(lambda s: s[1] < s[2], refine, state)

    finished = (errors.sum(1) <= 1) & (jnp.arange(capacity) < count)
    centre, half = _frames(job, cells, dtype)
    frames = jnp.concatenate([centre, 1 / half], 1)
    return Table(origin, density, _paint(cells, finished, job.branches()), frames, coefficients)


def look_up(job: RowJob, table: Table, rows: Any) -> tuple[Any, Array]:
    """The core's values from the table, and which rows it does not cover."""
    branch, axes, _ = chart_axes(job, rows)
    positions, whole, within = _locate(axes, table.origin, table.density)
    flat = branch
    for part, count in zip(whole, BINS[len(axes)], strict=True):
        flat = flat * count + part

    def take(array: Array, *index: Any) -> Array:
        return array.at[..., *index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    cell = jnp.where(within, take(table.cell_of_bin, jnp.where(within, flat, 0)), 0).astype(jnp.int32)
    point = [
        (position - take(table.frames, cell, axis)) * take(table.frames, cell, len(axes) + axis)
        for axis, position in enumerate(positions)
    ]

    def evaluate(coefficients: Array) -> Array:
        # One gather per coefficient fuses into a single loop; gathering whole cells is 20 times slower.
        terms = iter(range(coefficients.shape[-1]))
        return horner(lambda: take(coefficients, cell, next(terms)), point, _degree(axes[0]))

    return jax.tree.map(evaluate, table.coefficients), cell == 0

"""Builds a table, refining it where the rows are.

A cell is halved until its polynomial meets the job's tolerance, but only while a sample shows
enough rows in it to repay the work. So a table can cost time, but not accuracy.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.jobs import RowJob, run_core
from jaxposi.numerics.polynomials import stencil
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.table import BINS, Ruler, Table, chart_axes

# The most cells, finished or not, by the number of axes.
_CAPACITY = {1: 512, 2: 4096, 3: 2048}
_FIRST_CELLS = 4


class _Cells(NamedTuple):
    branch: Array  # (cells,)
    start: Array  # (cells, axes), in bins
    size: Array  # (cells, axes)


def _ruler(sample: Array) -> Ruler:
    """Spans what all quarters of the sample reach, so that a few wild rows do not stretch it."""
    quarters = sample.reshape(len(sample), 4, -1)
    finite = jnp.isfinite(quarters)
    low = jnp.where(finite, quarters, jnp.inf).min(2).max(1)
    high = jnp.where(finite, quarters, -jnp.inf).max(2).min(1)
    span = jnp.maximum(high - low, by_precision(sample, 1e-6, 1e-3) * (1 + jnp.abs(low)))
    return Ruler(low, np.array(BINS[len(sample)], sample.dtype) / span)


def _roots(branches: int, bins: np.ndarray) -> _Cells:
    index = np.arange(branches * _FIRST_CELLS, dtype=np.int32)
    start, size = np.zeros((len(index), len(bins)), np.int32), np.tile(bins, (len(index), 1))
    size[:, 0] //= _FIRST_CELLS
    start[:, 0] = index % _FIRST_CELLS * size[:, 0]
    return _Cells(index // _FIRST_CELLS, start, size)


def _frames(has_kinks: Array, cells: _Cells, dtype: np.dtype) -> tuple[Array, Array]:
    """The centres and half widths of the boxes that the cells are fitted on."""
    low, high = cells.start.astype(dtype), (cells.start + cells.size).astype(dtype)
    # A kink that bulges into a cell between two nodes must first cross this margin.
    margin, bins = jnp.where(has_kinks, 0.1 * (high - low), 0), np.array(BINS[low.shape[1]], dtype)
    low, high = jnp.maximum(low - margin, 0), jnp.minimum(high + margin, bins)
    # Nodes stay off the table's edge, which may belong to another branch.
    return (low + high) / 2, (high - low) / 2 * by_precision(low, 1 - 1e-7, 1 - 5e-4)


def _fit(values: Any, tolerances: Any, dimensions: int) -> tuple[Array, Array]:
    """Each cell's coefficients, and its worst error in tolerances, shared out among the axes."""
    dtype = jax.tree.leaves(values)[0].dtype
    rule = jax.tree.map(lambda matrix: jnp.asarray(matrix, dtype), stencil(dimensions))
    points = rule.points.shape[1]

    def by_cell(tree: Any) -> Array:
        stacked = jnp.concatenate([leaf.reshape(-1, leaf.shape[-1]) for leaf in jax.tree.leaves(tree)])
        return stacked.reshape(len(stacked), -1, points)

    # Taking out a cell's first value keeps a constant exact, and spares float32 a large offset.
    values = by_cell(values)
    offset, exact = values[..., 0], lax.Precision.HIGHEST
    series = jnp.matmul(values - offset[..., None], rule.to_chebyshev.T, precision=exact)
    coefficients = (
        jnp.einsum("tlp,vcp->ctlv", rule.to_terms, series, precision=exact).at[:, -1, 0].add(offset.T)
    )
    allowed = by_cell(tolerances).min(-1, keepdims=True) + jnp.finfo(dtype).tiny
    errors = jnp.matmul(jnp.abs(series), rule.blame, precision=exact) / allowed
    errors = jnp.where(jnp.isfinite(errors), errors, jnp.inf)
    worst = errors.sum(-1, keepdims=True)
    errors = jnp.where(worst == worst.max(0), errors, 0).max(0)
    return coefficients.reshape(*coefficients.shape[:2], -1), errors


def _halve(cells: _Cells, errors: Array, bins: np.ndarray) -> tuple[Array, _Cells]:
    """Which cells are worth halving; and all the first halves, followed by all the second."""
    # Where values are not finite there is no blame to go by, so the longest side is halved.
    blame = jnp.where(jnp.isfinite(errors), errors, (cells.size / bins).astype(errors.dtype))
    is_cut = jnp.where(cells.size > 1, blame, -1).argmax(1)[:, None] == jnp.arange(len(bins))
    hopeless = jnp.where(cells.size > 1, 0, blame).sum(1) > jnp.maximum(1, blame.sum(1) / 2)
    splits = (errors.sum(1) > 1) & (cells.size > 1).any(1) & ~hopeless
    cut = jnp.where(is_cut, cells.size // 2, 0)
    halves = cells._replace(size=cells.size - cut)
    second = halves._replace(start=cells.start + cut)
    return splits, jax.tree.map(lambda *pair: jnp.concatenate(pair), halves, second)


def _paint(cells: _Cells, finished: Array, branches: int) -> Array:
    """Each bin's finished cell, by marking the cells' corners and summing along every axis."""
    bins = BINS[cells.start.shape[1]]
    corners = np.array(list(itertools.product((0, 1), repeat=len(bins))), np.int32)
    where = cells.start + corners[:, None] * cells.size
    signs = (-1) ** corners.sum(1, dtype=np.int32)[:, None]
    marks = jnp.where(finished, jnp.arange(len(finished), dtype=jnp.int32), 0) * signs
    image = jnp.zeros((branches, *bins), jnp.int32)
    image = image.at[cells.branch, *jnp.moveaxis(where, -1, 0)].add(marks, mode="drop")
    for axis in range(1, image.ndim):
        image = lax.cumsum(image, axis)
    return jnp.pad(image.ravel(), (0, 1))


def build_table(job: RowJob, sample: Any, shared: Any, rows_per_sample: Array, batch: int) -> Table:
    """Tabulate the job's core for the rows that `sample` was drawn from, about `batch` nodes at a time."""
    sample_branch, sample_axes, replace_axes = chart_axes(job, sample)
    dimensions, dtype = len(sample_axes), sample_axes[0].dtype
    bins, capacity = np.array(BINS[dimensions], np.int32), _CAPACITY[dimensions]
    points = jnp.asarray(stencil(dimensions).points, dtype)
    group = min(max(1, batch // points.shape[1]), capacity // 8)
    ruler = _ruler(jnp.stack(sample_axes))
    _, sample_bins, within = ruler.locate(sample_axes)

    def evaluate(cells: _Cells) -> tuple[Any, Any]:
        centre, half = _frames(job.has_kinks(shared), cells, dtype)
        nodes = (centre[..., None] + half[..., None] * points) / ruler.density[:, None] + ruler.origin[
            :, None
        ]
        axes = [nodes[:, axis].ravel() for axis in range(dimensions)]
        rows = job.from_chart(jnp.repeat(cells.branch, points.shape[1]), replace_axes(axes))
        values = run_core(job, rows, shared, len(axes[0]))
        return values, job.tolerance(values, rows)

    def admit(cells: _Cells, count: Array, candidates: _Cells, choice: Array) -> tuple[_Cells, Array, Array]:
        """Append the candidates that hold enough rows. `choice` is each sample row's candidate, or -1."""
        tally = jnp.zeros(len(candidates.branch), jnp.int32).at[choice].add(jnp.int32(choice >= 0))
        worth = tally.astype(dtype) * rows_per_sample >= 1.5 * points.shape[1]
        slot = count + jnp.cumsum(worth, dtype=jnp.int32) - 1
        worth &= slot < capacity
        slot = jnp.where(worth, slot, capacity)
        cells = jax.tree.map(lambda old, new: old.at[slot].set(new, mode="drop"), cells, candidates)
        owner = jnp.where((choice >= 0) & worth[choice], slot[choice], 0)
        return cells, count + worth.sum(dtype=jnp.int32), owner

    def refine(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Fit the cells from `first` to `count`, and queue the halves of those that fail."""
        cells, first, count, owner, fits = state

        def fit_group(step: Array, fits: tuple[Array, Array]) -> tuple[Array, Array]:
            # The last group is filled up with repeats, which are as quick as the cell they copy.
            chosen = jnp.minimum(first + step * group + jnp.arange(group), count - 1)
            fitted = _fit(*evaluate(_Cells(*(field[chosen] for field in cells))), dimensions)
            return jax.tree.map(lambda old, new: old.at[chosen].set(new), fits, fitted)

        fits = lax.fori_loop(0, (count - first + group - 1) // group, fit_group, fits)
        splits, halves = _halve(cells, fits[1], bins)
        in_second = (jnp.stack(sample_bins, 1) >= halves.start[capacity + owner]).all(1)
        choice = jnp.where((owner > 0) & splits[owner], owner + capacity * jnp.int32(in_second), -1)
        cells, new_count, owner = admit(cells, count, halves, choice)
        return cells, count, new_count, owner, fits

    # Cell 0 stays empty, and stands for "no cell".
    roots = _roots(job.branches(), bins)
    cells = jax.tree.map(lambda field: jnp.ones((capacity, *field.shape[1:]), field.dtype), roots)
    choice = jnp.where(
        within,
        job.fold(sample_branch, sample, shared) * _FIRST_CELLS + sample_bins[0] // roots.size[0, 0],
        -1,
    )
    cells, count, owner = admit(cells, jnp.int32(1), roots, choice)

    outline, structure = jax.tree.flatten(
        jax.eval_shape(evaluate, _Cells(*(field[:group] for field in cells)))[0]
    )
    shapes = tuple(leaf.shape[:-1] for leaf in outline)
    terms, lanes, _ = stencil(dimensions).to_terms.shape
    coefficients = jnp.zeros((capacity, terms, lanes * sum(int(np.prod(shape)) for shape in shapes)), dtype)
    state = (
        cells,
        jnp.int32(1),
        count,
        owner,
        (coefficients, jnp.full((capacity, dimensions), jnp.inf, dtype)),
    )
    cells, *_, (coefficients, errors) = lax.while_loop(lambda state: state[1] < state[2], refine, state)

    finished = errors.sum(1) <= 1
    centres, half_widths = _frames(job.has_kinks(shared), cells, dtype)
    return Table(
        ruler,
        ~finished.any(),
        _paint(cells, finished, job.branches()),
        centres.T,
        half_widths.T,
        coefficients,
        structure,
        shapes,
    )

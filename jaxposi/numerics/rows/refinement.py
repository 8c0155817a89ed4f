"""Builds an interpolant, refining it where the rows are.

A cell is halved until its polynomial meets the job's tolerance, but only while a sample shows
enough rows in it to repay the work. So an interpolant can cost time, but not accuracy.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.pytree import Pytree, static
from jaxposi.numerics.rows.interpolant import BINS, Binning, Interpolant, chart_axes
from jaxposi.numerics.rows.jobs import SmoothJob, run_core
from jaxposi.numerics.rows.polynomials import stencil

# The most cells, finished or not, by the number of axes.
_CAPACITY = {1: 512, 2: 4096, 3: 2048}
_FIRST_CELLS = 4


class _Cells(NamedTuple):
    branch: Array  # (cells,)
    start: Array  # (cells, axes), in bins
    size: Array  # (cells, axes)


class _Fits(Pytree):
    coefficients: Array  # (cells, terms, values * lanes)
    errors: Array  # (cells, axes): the worst error in tolerances, shared out among the axes
    structure: Any = static()  # of the core's values
    shapes: tuple[tuple[int, ...], ...] = static()  # of those values, less the axis of the rows


def _fit_cells(job: SmoothJob, dimensions: int, values: Any, rows: Any) -> _Fits:
    """The polynomials through the core's values at the stencil's points, one cell after another."""
    leaves, structure = jax.tree.flatten(values)
    dtype = leaves[0].dtype
    rule = jax.tree.map(lambda matrix: jnp.asarray(matrix, dtype), stencil(dimensions))
    points = rule.points.shape[1]

    def by_cell(leaf: Array) -> Array:
        return leaf.reshape(*leaf.shape[:-1], -1, points) if leaf.ndim else leaf

    def stacked(tree: Any) -> Array:
        return jnp.concatenate([leaf.reshape(-1, *leaf.shape[-2:]) for leaf in jax.tree.leaves(tree)])

    values, rows = jax.tree.map(by_cell, (values, rows))
    allowed = stacked(job.tolerance(values, rows)).min(-1, keepdims=True) + jnp.finfo(dtype).tiny

    # Taking out a cell's first value keeps a constant exact, and spares float32 a large offset.
    values = stacked(values)
    offset, exact = values[..., 0], lax.Precision.HIGHEST
    # The constant matrix goes on the left, since a CPU repacks the right operand in every call.
    series = jnp.tensordot(rule.to_chebyshev, (values - offset[..., None]).T, 1, precision=exact)
    coefficients = jnp.tensordot(rule.to_terms, series, 1, precision=exact).transpose(2, 0, 3, 1)
    coefficients = coefficients.at[:, -1, :, 0].add(offset.T)
    errors = jnp.tensordot(rule.error_shares.T, jnp.abs(series), 1, precision=exact).T / allowed
    errors = jnp.where(jnp.isfinite(errors), errors, jnp.inf)
    worst = errors.sum(-1, keepdims=True)
    errors = jnp.where(worst == worst.max(0), errors, 0).max(0)
    shapes = tuple(leaf.shape[:-1] for leaf in leaves)
    return _Fits(coefficients.reshape(*coefficients.shape[:2], -1), errors, structure, shapes)


def _choose_bins(sample: Array) -> Binning:
    """Spans what all quarters of the sample reach, so that a few wild rows do not stretch it."""
    quarters = sample.reshape(len(sample), 4, -1)
    finite = jnp.isfinite(quarters)
    low = jnp.where(finite, quarters, jnp.inf).min(2).max(1)
    high = jnp.where(finite, quarters, -jnp.inf).max(2).min(1)
    span = jnp.maximum(high - low, by_precision(sample, 1e-6, 1e-3) * (1 + jnp.abs(low)))
    return Binning(low, np.array(BINS[len(sample)], sample.dtype) / span)


def _roots(branches: int, bins: np.ndarray) -> _Cells:
    index = np.arange(branches * _FIRST_CELLS, dtype=np.int32)
    start, size = np.zeros((len(index), len(bins)), np.int32), np.tile(bins, (len(index), 1))
    size[:, 0] //= _FIRST_CELLS
    start[:, 0] = index % _FIRST_CELLS * size[:, 0]
    return _Cells(index // _FIRST_CELLS, start, size)


def _fitted_boxes(has_kinks: Array, cells: _Cells, dtype: np.dtype) -> tuple[Array, Array]:
    """The centres and half widths of the boxes that the cells are fitted on."""
    low, high = cells.start.astype(dtype), (cells.start + cells.size).astype(dtype)
    # A kink that bulges into a cell between two nodes must first cross this margin.
    margin, bins = jnp.where(has_kinks, 0.1 * (high - low), 0), np.array(BINS[low.shape[1]], dtype)
    low, high = jnp.maximum(low - margin, 0), jnp.minimum(high + margin, bins)
    # Nodes stay off the interpolant's edge, which may belong to another branch.
    return (low + high) / 2, (high - low) / 2 * by_precision(low, 1 - 1e-7, 1 - 5e-4)


def _halve(cells: _Cells, errors: Array, bins: np.ndarray) -> tuple[Array, _Cells]:
    """Which cells are worth halving; and all the first halves, followed by all the second."""
    # Where values are not finite there is no error to go by, so the longest side is halved.
    shares = jnp.where(jnp.isfinite(errors), errors, (cells.size / bins).astype(errors.dtype))
    is_cut = jnp.where(cells.size > 1, shares, -1).argmax(1)[:, None] == jnp.arange(len(bins))
    hopeless = jnp.where(cells.size > 1, 0, shares).sum(1) > jnp.maximum(1, shares.sum(1) / 2)
    splits = (errors.sum(1) > 1) & (cells.size > 1).any(1) & ~hopeless
    cut = jnp.where(is_cut, cells.size // 2, 0)
    halves = cells._replace(size=cells.size - cut)
    second = halves._replace(start=cells.start + cut)
    return splits, jax.tree.map(lambda *pair: jnp.concatenate(pair), halves, second)


def _cell_of_each_bin(cells: _Cells, finished: Array, branches: int) -> Array:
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


class _Draft(NamedTuple):
    """An interpolant in the making. Cell 0 stays empty, and means "no cell"."""

    binning: Binning
    cells: _Cells
    first: Array  # the cells from `first` up to `used` have yet to be fitted
    used: Array
    sample_bins: Array  # (sample, axes)
    owner: Array  # each sample row's cell among those
    rows_per_sample: Array

    @property
    def points(self) -> int:
        """The nodes in each cell."""
        return stencil(self.sample_bins.shape[1]).points.shape[1]


def _enqueue(draft: _Draft, candidates: _Cells, choice: Array) -> _Draft:
    """Queue the candidates that hold enough rows. `choice` is each sample row's candidate, or -1."""
    capacity, rows_per_sample = len(draft.cells.branch), draft.rows_per_sample
    tally = jnp.zeros(len(candidates.branch), jnp.int32).at[choice].add(jnp.int32(choice >= 0))
    worth = tally.astype(rows_per_sample.dtype) * rows_per_sample >= 1.5 * draft.points
    slot = draft.used + jnp.cumsum(worth, dtype=jnp.int32) - 1
    worth &= slot < capacity
    slot = jnp.where(worth, slot, capacity)
    return draft._replace(
        cells=jax.tree.map(lambda old, new: old.at[slot].set(new, mode="drop"), draft.cells, candidates),
        first=draft.used,
        used=draft.used + worth.sum(dtype=jnp.int32),
        owner=jnp.where((choice >= 0) & worth[choice], slot[choice], 0),
    )


def _start_draft(job: SmoothJob, sample: Any, shared: Any, rows_per_sample: Array) -> _Draft:
    """The first cells of an interpolant for the rows that `sample` was drawn from."""
    branch, axes, _ = chart_axes(job, sample)
    binning, roots = _choose_bins(jnp.stack(axes)), _roots(job.branches, np.array(BINS[len(axes)], np.int32))
    _, bins, within = binning.locate(axes)
    root = job.fold(branch, sample, shared) * _FIRST_CELLS + bins[0] // roots.size[0, 0]
    cells = jax.tree.map(lambda field: jnp.ones((_CAPACITY[len(axes)], *field.shape[1:]), field.dtype), roots)
    one, rows_per_sample = jnp.int32(1), jnp.asarray(rows_per_sample, axes[0].dtype)
    blank = _Draft(binning, cells, one, one, jnp.stack(bins, 1), None, rows_per_sample)
    return _enqueue(blank, roots, jnp.where(within, root, -1))


def _rows_at_nodes(job: SmoothJob, draft: _Draft, chosen: Array, sample: Any, shared: Any) -> Any:
    """The rows at which the core must be evaluated to fit the chosen cells."""
    cells, (origin, density) = _Cells(*(field[chosen] for field in draft.cells)), draft.binning
    centre, half = _fitted_boxes(job.has_kinks(shared), cells, origin.dtype)
    points = jnp.asarray(stencil(len(origin)).points, origin.dtype)
    nodes = (centre[..., None] + half[..., None] * points) / density[:, None] + origin[:, None]
    coordinates = chart_axes(job, sample)[2]([nodes[:, axis].ravel() for axis in range(len(origin))])
    return job.from_chart(jnp.repeat(cells.branch, draft.points), coordinates)


def _refine(draft: _Draft, errors: Array) -> _Draft:
    """Queue the halves of the cells that have just been fitted and failed."""
    capacity, owner = len(errors), draft.owner
    splits, halves = _halve(draft.cells, errors, np.array(BINS[errors.shape[1]], np.int32))
    in_second = (draft.sample_bins >= halves.start[capacity + owner]).all(1)
    choice = jnp.where((owner > 0) & splits[owner], owner + capacity * jnp.int32(in_second), -1)
    return _enqueue(draft, halves, choice)


def _finish_interpolant(job: SmoothJob, draft: _Draft, fits: _Fits, shared: Any) -> Interpolant:
    slot = jnp.arange(len(fits.errors))
    finished = (fits.errors.sum(1) <= 1) & (slot > 0) & (slot < draft.used)
    centres, half_widths = _fitted_boxes(job.has_kinks(shared), draft.cells, fits.errors.dtype)
    cell_of_bin = _cell_of_each_bin(draft.cells, finished, job.branches)
    return Interpolant(
        draft.binning,
        ~finished.any(),
        cell_of_bin,
        centres.T,
        half_widths.T,
        fits.coefficients,
        fits.structure,
        fits.shapes,
    )


def build_interpolant(
    job: SmoothJob, sample: Any, shared: Any, rows_per_sample: Array, batch: int
) -> Interpolant:
    """Interpolate the job's core for the rows that `sample` was drawn from, about `batch` nodes at a time."""
    draft = _start_draft(job, sample, shared, rows_per_sample)
    capacity, dimensions = draft.cells.size.shape
    group = np.clip(batch // draft.points, 1, capacity // 8).item()

    @jax.jit
    def fit(draft: _Draft, chosen: Array) -> _Fits:
        rows = _rows_at_nodes(job, draft, chosen, sample, shared)
        return _fit_cells(job, dimensions, run_core(job, rows, shared, group * draft.points), rows)

    def fit_level(state: tuple[_Draft, _Fits]) -> tuple[Any, ...]:
        draft, fits = state

        def fit_group(step: Array, fits: _Fits) -> _Fits:
            # The last group is filled up with repeats, which are as quick as the cell they copy.
            chosen = jnp.minimum(draft.first + step * group + offsets, draft.used - 1)
            return jax.tree.map(lambda old, new: old.at[chosen].set(new), fits, fit(draft, chosen))

        fits = lax.fori_loop(jnp.int32(0), (draft.used - draft.first + group - 1) // group, fit_group, fits)
        return _refine(draft, fits.errors), fits

    offsets = jnp.arange(group, dtype=jnp.int32)
    fits = jax.tree.map(
        lambda leaf: jnp.zeros((capacity, *leaf.shape[1:]), leaf.dtype), fit.eval_shape(draft, offsets)
    )
    draft, fits = lax.while_loop(lambda state: state[0].first < state[0].used, fit_level, (draft, fits))
    return _finish_interpolant(job, draft, fits, shared)

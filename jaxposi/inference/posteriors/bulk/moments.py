"""Chooses between a table and a sweep, and hands the rows that they leave to the general kernel."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxposi.inference.kernel.shared_nodes import can_share
from jaxposi.inference.kernel.tilted import has_closed_form
from jaxposi.inference.posteriors.bulk.sweep import sweep_moments
from jaxposi.inference.posteriors.bulk.table import Table, build_table, look_up
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array, broadcast_shape, eager_float64, runs_on_numpy, to_working
from jaxposi.numerics.rows.host_tiles import fill_by_tiles, misalignment, pick_rows, read_tile
from jaxposi.numerics.rows.tiles import fill_in_steps, select_rows
from jaxposi.numerics.threads import numpy_as_engine

Moments = tuple[np.ndarray, np.ndarray]

# Below this many rows, the compiled kernel is as quick as laying out a table.
_FEWEST_ROWS = 5000
# NumPy looks up this many rows in about a hundredth of the time that compiling takes.
_MOST_UNCOMPILED = 2**15
# A table is planned from all the rows if there are at most this many, and otherwise from a sample.
_SAMPLE = 2**17
# On more rows than this, the general kernel's adaptive table is quicker once it is compiled.
_MOST_ROWS = 2**22
# A sweep shares each row's factor among its rules. With fewer, it saves nothing.
_FEWEST_RULES = 4

# A thread takes a tile of rows, and looks them up in strides that stay in its core's cache.
_TILE, _STRIDE = 2**15, 2**11


@functools.partial(jax.jit, static_argnums=0)
def _look_up_compiled(by_se: bool, table: Table, row: Row) -> Moments:
    def run(start: Array) -> Moments:
        return look_up(
            by_se, table, select_rows(row, lambda leaf: lax.dynamic_slice_in_dim(leaf, start, _STRIDE))
        )

    return fill_in_steps(run, len(row.b), _STRIDE)


def _in_a_line(tree: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(
        lambda leaf: np.broadcast_to(leaf, shape).ravel() if leaf.size > 1 else leaf.reshape(()), tree
    )


def _varies(tree: Any) -> int:
    return sum(leaf.size > 1 for leaf in jax.tree.leaves(tree))


def _read_table(table: Table, by_se: bool, row: Row, shape: tuple[int, ...]) -> Moments:
    size = math.prod(shape)

    def read(start: int, stop: int, tile: int) -> Row:
        rule, se = jax.tree.map(
            lambda leaf: read_tile(leaf, shape, start, stop, tile) if leaf.size > 1 else leaf.reshape(()),
            (row.rule, row.se),
        )
        return Row(read_tile(row.b, shape, start, stop, tile), rule, se)

    if size <= _MOST_UNCOMPILED:
        return look_up(by_se, table, read(0, size, size))
    with eager_float64():
        table = jax.device_put(table)
    # After the first, tiles start where JAX can read the estimates in place.
    return fill_by_tiles(
        lambda start, stop: _look_up_compiled(by_se, table, read(start, stop, _TILE)),
        size,
        _TILE,
        overlap=misalignment(row.b),
    )


def _by_table(row: Row, prior: Prior, shape: tuple[int, ...], by_se: bool) -> Moments | None:
    size = math.prod(shape)
    if size > _MOST_ROWS:
        return None
    is_sampled = size > _SAMPLE
    if is_sampled:
        sample = pick_rows(row, shape, np.arange(_SAMPLE // 4) * _spread_step(size) % size)
    else:
        sample = _in_a_line(row, shape)
    sample = to_working(
        sample._replace(b=np.broadcast_to(sample.b, broadcast_shape(row=sample) or 1)), np.dtype(float)
    )
    table = build_table(sample, prior, by_se, margin=0.05 * is_sampled)
    if is_sampled:
        # The general kernel's own table is quicker than gathering many rows for it.
        few = jax.tree.map(lambda leaf: leaf[:1024] if leaf.ndim else leaf, sample)
        if np.mean(np.isnan(look_up(by_se, table, few)[0]) & few.is_usable()) > 0.05:
            return None
    return _read_table(table, by_se, row, shape)


def _spread_step(size: int) -> int:
    """A stride through the rows that echoes no grid, by the golden ratio."""
    step = int(size * 0.6180339887)
    while math.gcd(step, size) > 1:
        step += 1
    return step


def _by_sweep(row: Row, prior: Prior, shape: tuple[int, ...]) -> Moments | None:
    of_rows, of_rules = (
        np.broadcast_shapes(broadcast_shape(part=part), (1,) * len(shape))
        for part in ((row.b, row.se), row.rule)
    )
    if math.prod(of_rows) * math.prod(of_rules) != math.prod(shape) or math.prod(of_rules) < _FEWEST_RULES:
        return None
    row = to_working(row, np.dtype(float))
    b, se = (np.broadcast_to(leaf, of_rows).ravel() for leaf in (row.b, row.se))
    rule = _in_a_line(row.rule, of_rules)
    order = sorted(range(len(shape)), key=lambda axis: of_rows[axis] == 1)
    mean, var = (
        result.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).ravel()
        for result in sweep_moments(b, se, rule, prior)
    )
    return mean, var


def _on_shared_nodes(row: Row, prior: Prior, retries: int) -> tuple[Moments, np.ndarray] | None:
    shape = broadcast_shape(row=row)
    by_se = row.se.size > 1 and prior.units == "effect"
    is_table = by_se + _varies(row.rule) <= 1
    found = _by_table(row, prior, shape, by_se) if is_table else _by_sweep(row, prior, shape)
    if found is None:
        return None
    mean, var = (result.reshape(shape) for result in found)
    if (missing := np.isnan(mean)).any():
        missing &= row.is_usable()
        chosen = np.flatnonzero(missing)
        # Rows beyond a sample's range get a table of their own, which needs no compiling.
        is_retried = retries and is_table and math.prod(shape) > _SAMPLE and len(chosen) > 1
        if is_retried and (rest := _on_shared_nodes(pick_rows(row, shape, chosen), prior, retries - 1)):
            (mean.flat[chosen], var.flat[chosen]), missing.flat[chosen] = rest
    return (mean, var), missing


def moments_on_shared_nodes(is_adjusted: bool, row: Row, prior: Prior) -> tuple[Moments, np.ndarray] | None:
    """The means and variances, and which rows they are missing for; or None if shared nodes do not suit."""
    suits = (
        math.prod(broadcast_shape(row=row)) >= _FEWEST_ROWS
        and runs_on_numpy((row, prior))
        and can_share(prior)
        and not has_closed_form(prior, is_adjusted, None)
    )
    with numpy_as_engine():
        return _on_shared_nodes(row, prior, retries=1) if suits else None

"""Chooses between a look-up and a sweep, and hands the rows that they leave to the general kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.kernel.tilted import has_closed_form
from jaxposi.inference.posteriors.bulk.look_up import Design, Normaliser, look_up
from jaxposi.inference.posteriors.bulk.nodes import can_share
from jaxposi.inference.posteriors.bulk.normaliser import compiled_normaliser, numpy_normaliser
from jaxposi.inference.posteriors.bulk.sweep import compiled_sweep, numpy_sweep
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior
from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.precision import (
    Array,
    array_module,
    by_precision,
    eager_float64,
    for_any_thread,
    is_on_cpu,
    to_working,
    uses_jax,
)
from jaxposi.numerics.rows.host_tiles import fill_by_tiles, misalignment, pick_rows, read_tile
from jaxposi.numerics.rows.tiles import fill_in_steps, select_rows
from jaxposi.numerics.threads import numpy_as_engine

Moments = tuple[Array, Array]

# Below this many rows, the general kernel is as quick as laying out the cells.
FEWEST_ROWS = 5000
# Under `jit` on a CPU, fewer rows than this do not repay compiling that.
_FEWEST_TRACED_ROWS = 2**15
# NumPy looks up this many rows in about a hundredth of the time that compiling takes.
_MOST_UNCOMPILED = 2**15
# NumPy plans the cells from all the rows if there are at most this many, and otherwise from a sample.
_SAMPLE = 2**17
# On a CPU, more rows than this repay compiling the general kernel's interpolant: for NumPy, and under `jit`.
_MOST_ROWS, _MOST_TRACED_ROWS = 2**22, 2**20
# A sweep shares each row's factor among its rules. With fewer, it saves nothing.
_FEWEST_RULES = 4
# With fewer pieces, the general kernel's partials take no longer than reverse mode, and compile sooner.
_FEWEST_PIECES = 4
# A thread takes a tile of rows, and looks them up in strides that stay in its core's cache.
_TILE, _STRIDE = 2**17, 2**13


@functools.partial(jax.jit, static_argnums=0)
def _look_up_compiled(design: Design, normaliser: Normaliser, row: Row, wanted: Array = None) -> Moments:
    stride = min(_STRIDE, len(row.b)) if is_on_cpu() else len(row.b)

    def run(start: Array) -> Moments:
        return look_up(
            design, normaliser, select_rows(row, lambda leaf: lax.dynamic_slice_in_dim(leaf, start, stride))
        )

    return fill_in_steps(run, len(row.b), stride, wanted)


def _in_a_line(tree: Any, shape: tuple[int, ...]) -> Any:
    xp = array_module(tree)
    return jax.tree.map(
        lambda leaf: xp.broadcast_to(leaf, shape).ravel() if leaf.size > 1 else leaf.reshape(()), tree
    )


def _look_up_in_tiles(design: Design, normaliser: Normaliser, row: Row, shape: tuple[int, ...]) -> Moments:
    size = math.prod(shape)

    def read(start: int, stop: int, tile: int) -> Row:
        rule, se = jax.tree.map(
            lambda leaf: read_tile(leaf, shape, start, stop, tile) if leaf.size > 1 else leaf.reshape(()),
            (row.rule, row.se),
        )
        return Row(read_tile(row.b, shape, start, stop, tile), rule, se)

    if size <= _MOST_UNCOMPILED:
        return look_up(design, normaliser, read(0, size, size))
    if not is_on_cpu():  # a CPU reads the cells in place
        with eager_float64():
            normaliser = jax.device_put(normaliser)

    @for_any_thread
    def run(start: int, stop: int) -> Moments:
        return _look_up_compiled(design, normaliser, read(start, stop, _TILE), stop - start)

    # After the first, tiles start where JAX can read the estimates in place.
    return fill_by_tiles(run, size, _TILE, misalignment(row.b), results=(np.empty(size), np.empty(size)))


def _spread_step(size: int) -> int:
    """A stride through the rows that echoes no grid, by the golden ratio."""
    step = int(size * 0.6180339887)
    while math.gcd(step, size) > 1:
        step += 1
    return step


def _by_look_up(
    row: Row, prior: Prior, shape: tuple[int, ...], by_se: bool, mirrored: bool
) -> Moments | None:
    xp, size = array_module(row), math.prod(shape)
    if is_sampled := xp is np and size > _SAMPLE:
        sample = pick_rows(row, shape, np.arange(_SAMPLE // 8) * _spread_step(size) % size)
    else:
        sample = _in_a_line(row, shape)
    sample = sample._replace(b=xp.broadcast_to(sample.b, broadcast_shape(row=sample) or 1))
    if xp is not np:
        design = Design.of(sample, by_se)
        return _look_up_compiled(design, compiled_normaliser(design, sample, prior, mirrored), sample)
    sample = to_working(sample, np.dtype(float))
    design = Design.of(sample, by_se)
    normaliser = numpy_normaliser(design, sample, prior, mirrored, margin=0.05 * is_sampled)
    if is_sampled:
        # The general kernel's own interpolant is quicker than gathering many rows for it.
        few = select_rows(sample, lambda leaf: leaf[:512])
        if np.mean(np.isnan(look_up(design, normaliser, few)[0]) & few.is_usable()) > 0.05:
            return None
    return _look_up_in_tiles(design, normaliser, row, shape)


def _varies_by_se(row: Row, prior: Prior) -> bool:
    return row.se.size > 1 and prior.units == "effect"


def _is_looked_up(row: Row, prior: Prior) -> bool:
    """Whether at most one thing varies beside z."""
    return _varies_by_se(row, prior) + sum(leaf.size > 1 for leaf in jax.tree.leaves(row.rule)) <= 1


def _sweep_shapes(row: Row) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The shapes of the rows and of the rules, if those lie along different axes."""
    shape = broadcast_shape(row=row)
    of_rows, of_rules = (
        np.broadcast_shapes(broadcast_shape(part=part), (1,) * len(shape))
        for part in ((row.b, row.se), row.rule)
    )
    is_sweep = math.prod(of_rows) * math.prod(of_rules) == math.prod(shape)
    return (of_rows, of_rules) if is_sweep and math.prod(of_rules) >= _FEWEST_RULES else None


def _by_sweep(row: Row, prior: Prior, shape: tuple[int, ...], mirrored: bool) -> Moments | None:
    if (shapes := _sweep_shapes(row)) is None:
        return None
    of_rows, of_rules = shapes
    xp = array_module(row)
    row, sweep = (to_working(row, np.dtype(float)), numpy_sweep) if xp is np else (row, compiled_sweep)
    b, se = (xp.broadcast_to(leaf, of_rows).ravel() for leaf in (row.b, row.se))
    order = sorted(range(len(shape)), key=lambda axis: of_rows[axis] == 1)
    mean, var = (
        result.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist()).ravel()
        for result in sweep(b, se, _in_a_line(row.rule, of_rules), prior, mirrored)
    )
    return mean, var


def _on_shared_nodes(row: Row, prior: Prior, mirrored: bool, retries: int) -> tuple[Moments, Array] | None:
    xp, shape = array_module(row), broadcast_shape(row=row)
    size = math.prod(shape)
    if not (is_looked_up := _is_looked_up(row, prior)):
        found = _by_sweep(row, prior, shape, mirrored)
    elif size <= (_MOST_ROWS if xp is np else _MOST_TRACED_ROWS) or not is_on_cpu():
        found = _by_look_up(row, prior, shape, _varies_by_se(row, prior), mirrored)
    else:
        found = None
    if found is None:
        return None
    mean, var = (result.reshape(shape) for result in found)
    missing = xp.isnan(mean)
    if xp is not np or missing.any():
        missing &= row.is_usable()
    # Rows beyond a sample's range get cells of their own, which need no compiling.
    may_retry = xp is np and retries and is_looked_up and size > _SAMPLE
    if may_retry and len(chosen := np.flatnonzero(missing)) > 1:
        rest = _on_shared_nodes(pick_rows(row, shape, chosen), prior, mirrored, retries - 1)
        if rest is not None:
            (mean.flat[chosen], var.flat[chosen]), missing.flat[chosen] = rest
    return (mean, var), missing


def _suits(is_adjusted: bool, row: Row, prior: Prior) -> bool:
    if uses_jax((row, prior)):
        # A compiled program cannot turn to the interpolant later, so the nodes must suit rows of any outcome.
        suits = can_share(prior, with_tails=is_adjusted) and (row.rule is None or row.rule.is_interval)
        fewest = _FEWEST_TRACED_ROWS if is_on_cpu() else FEWEST_ROWS
    else:
        suits, fewest = can_share(prior), FEWEST_ROWS
    is_large = math.prod(broadcast_shape(row=row)) >= fewest
    return suits and is_large and not has_closed_form(prior, is_adjusted, None)


def moments_on_shared_nodes(
    is_adjusted: bool, mirrored: bool, row: Row, prior: Prior
) -> tuple[Moments, Array] | None:
    """The means and variances, and which rows they are missing for; or None if shared nodes do not suit."""
    if not _suits(is_adjusted, row, prior):
        return None
    with numpy_as_engine():
        return _on_shared_nodes(row, prior, mirrored, retries=1)


def differentiable_sweep(mirrored: bool, row: Row, prior: Prior, moves: Prior) -> Callable | None:
    """The same as a function of the prior, if the rows are a sweep. Its nodes stay put in a derivative."""
    is_sweep = not _is_looked_up(row, prior) and _sweep_shapes(row)
    if not (is_sweep and prior.piece_count() >= _FEWEST_PIECES and _suits(True, row, prior)):
        return None
    centres_move = prior is not prior.family or moves.locs  # type: ignore[attr-defined]
    if centres_move and not isinstance(prior.family, NormalMixture):
        return None  # its kinks would leave their places among the nodes
    pieces = prior.pieces_at(jnp.nanmax(row.se, where=row.se < np.inf, initial=0))
    # The derivative in a light piece's weight is lost to underflow, and in a narrow one's centre to rounding.
    is_light = pieces.weight < by_precision(row.se, 1e-100, 1e-15)
    is_hard = (is_light | centres_move & (pieces.scale < 0.01)).any()

    def run(prior: Prior) -> tuple[Moments, Array]:
        found, missing = _on_shared_nodes(row, prior, mirrored, retries=0)  # type: ignore[misc]
        return jax.tree.map(lambda leaf: jnp.where(is_hard, np.nan, leaf), found), missing | is_hard

    return run

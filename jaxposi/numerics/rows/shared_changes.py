"""How a job's results change with its shared parameters, without storing a partial for every row."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.batches import one_at_a_time
from jaxposi.numerics.partials import jvp_at, jvp_of_moving, marks
from jaxposi.numerics.precision import Array
from jaxposi.numerics.rows import tiles
from jaxposi.numerics.rows.device import Tiling, run_tile
from jaxposi.numerics.rows.with_partials import WithPartials


def _change_in_bulk(job: WithPartials, rows: Any, shared: Any, changes: list[Array]) -> tuple[Any, Array]:
    """The change in the rows that the job can differentiate in bulk, if any; and which rows are left."""
    moves = marks(shared, job.counts)
    if (bulk := job.job.differentiable_bulk(rows, shared, moves)) is None:
        return None, np.True_
    places = np.flatnonzero(jax.tree.leaves(moves)).tolist()
    (_, missing), (change, _) = jvp_at(bulk, (shared,), dict(zip(places, changes, strict=True)))
    return change, missing


def change_in_tiles(
    job: WithPartials, differentiable: Callable[[Any, Any], Any], rows: Any, shared: Any, changes: list[Array]
) -> Any:
    """The change in each result on one device. Reverse mode works each tile's partials out again.

    Args:
        job: Gives the partials in the shared parameters.
        differentiable: Runs that job on `(rows, shared)`. Higher derivatives go through it.
        rows: The job's rows.
        shared: Its shared parameters.
        changes: The changes in those that move.
    """
    tiling, held = Tiling.of(job, rows, shared), lax.stop_gradient((rows, shared))
    (in_bulk, missing), plan = _change_in_bulk(job, *held, changes), tiling.plan
    if in_bulk is not None:
        tile = min(plan.batch, tiling.size)
        tiling = tiling._replace(plan=tiles.Plan(tile, tile))
    elif plan.sample:
        # Strides shrink as parameters grow in number, so this bounds what a tile holds.
        tiling = tiling._replace(plan=plan._replace(tile=min(plan.tile, 64 * plan.stride)))
    interpolant = one_at_a_time(tiling.interpolant)(*held) if tiling.plan.sample else None

    @one_at_a_time
    def where_missing(interpolant: Any, rows: Any, shared: Any, missing: Array) -> Any:
        def run() -> Any:
            return run_tile(job, tiling.plan, interpolant, rows, shared)

        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(run))
        results, partials = lax.cond(missing.any(), run, lambda: blank)
        return results, jax.tree.map(lambda leaf: jnp.where(missing, leaf, 0), partials)

    partials_of = jax.custom_jvp(where_missing)

    @functools.partial(partials_of.defjvp, symbolic_zeros=True)
    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        # The change in bulk is held still, so every row's higher derivatives come from here.
        (results, partials), changes = jvp_of_moving(differentiable, primals[1:3], tangents[1:3])
        return (results, jax.tree.map(lambda leaf: jnp.where(primals[3], leaf, 0), partials)), changes

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def change_from(start: Array) -> Any:
        own_rows, own_missing = tiling.read((rows, missing), start)
        results, partials = partials_of(interpolant, own_rows, shared, own_missing)
        return job.changes(results, partials, ((), changes), shared)

    size, tile = tiling.size, tiling.plan.tile
    starts = np.minimum(np.arange(0, size, tile), size - tile).astype(tiles.index_type(size))

    def join(stacked: Array) -> Array:
        flat = jnp.moveaxis(stacked, 0, -2).reshape(*stacked.shape[1:-1], -1)
        # The last tile overlaps the one before it.
        return jnp.concatenate([flat[..., : size - tile], flat[..., -tile:]], -1)

    in_tiles = tiling.unflatten(jax.tree.map(join, lax.map(change_from, jnp.asarray(starts))))
    return in_tiles if in_bulk is None else jax.tree.map(jnp.add, in_tiles, in_bulk)

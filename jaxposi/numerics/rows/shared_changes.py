"""How a job's results change with its shared parameters, without storing a partial for every row."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.batches import one_at_a_time
from jaxposi.numerics.partials import jvp_of_moving
from jaxposi.numerics.precision import Array
from jaxposi.numerics.rows import tiles
from jaxposi.numerics.rows.device import Tiling, run_tile
from jaxposi.numerics.rows.with_partials import WithPartials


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
    tiling = Tiling.of(job, rows, shared)
    if tiling.plan.sample:
        # Strides shrink as parameters grow in number, so this bounds what a tile holds.
        tiling = tiling._replace(
            plan=tiling.plan._replace(tile=min(tiling.plan.tile, 64 * tiling.plan.stride))
        )
    interpolant = (
        one_at_a_time(tiling.interpolant)(*lax.stop_gradient((rows, shared))) if tiling.plan.sample else None
    )

    @jax.custom_jvp
    def partials_of(interpolant: Any, rows: Any, shared: Any) -> Any:
        return one_at_a_time(functools.partial(run_tile, job, tiling.plan))(interpolant, rows, shared)

    partials_of.defjvp(
        lambda primals, tangents: jvp_of_moving(differentiable, primals[1:], tangents[1:]),
        symbolic_zeros=True,
    )

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def change_from(start: Array) -> Any:
        results, partials = partials_of(interpolant, tiling.read(rows, start), shared)
        return job.changes(results, partials, ((), changes), shared)

    size, tile = tiling.size, tiling.plan.tile
    starts = np.minimum(np.arange(0, size, tile), size - tile).astype(tiles.index_type(size))

    def join(stacked: Array) -> Array:
        flat = jnp.moveaxis(stacked, 0, -2).reshape(*stacked.shape[1:-1], -1)
        # The last tile overlaps the one before it.
        return jnp.concatenate([flat[..., : size - tile], flat[..., -tile:]], -1)

    return tiling.unflatten(jax.tree.map(join, lax.map(change_from, jnp.asarray(starts))))

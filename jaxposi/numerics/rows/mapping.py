"""`map_rows`: the one way to run a row job, for any caller, size and transformation."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.batches import mesh_of, one_at_a_time
from jaxposi.numerics.partials import count_partials, marks, moving
from jaxposi.numerics.precision import standard_promotion, to_working, uses_jax, working_dtype
from jaxposi.numerics.rows.device import map_on_device
from jaxposi.numerics.rows.host import map_on_host
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.sharding import Layout, find_layout, on_each_device
from jaxposi.numerics.rows.shared_changes import change_in_tiles
from jaxposi.numerics.rows.with_partials import WithPartials

# Beyond this, partials in the shared parameters are not stored. That takes a second interpolant to compile.
_MOST_STORED_PARTIALS = 2**24


@standard_promotion()
def map_rows(job: RowJob, rows: Any, shared: Any = ()) -> Any:
    """The job's results for every row, in the shape that the leaves of `rows` broadcast to.

    Memory holds the inputs, the results and one tile of rows. NumPy input gives NumPy float64.
    JAX input gives JAX arrays that can be differentiated in `rows` and `shared`, in either mode and
    to any order. A row whose result is NaN adds nothing to a gradient.
    """
    if uses_jax((rows, shared)):
        return _map_compiled(
            job, find_layout(rows), *to_working((rows, shared), working_dtype((rows, shared)))
        )
    return map_on_host(job, rows, shared, broadcast_shape(rows=rows))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _map(job: RowJob, layout: Layout | None, rows: Any, shared: Any) -> Any:
    run = functools.partial(on_each_device, functools.partial(map_on_device, job), layout, job)
    return (run if layout or mesh_of((rows, shared)) is None else one_at_a_time(run))(rows, shared)


_map_compiled = jax.jit(_map, static_argnums=(0, 1))


@functools.partial(_map.defjvp, symbolic_zeros=True)
@standard_promotion()
def _map_jvp(
    job: RowJob, layout: Layout | None, primals: tuple[Any, Any], tangents: tuple[Any, Any]
) -> tuple[Any, Any]:
    (rows, shared), counts = primals, count_partials(tangents)
    size, row_leaves = math.prod(broadcast_shape(rows=rows)), len(jax.tree.leaves(rows))
    of_rows, of_shared = counts[:row_leaves], counts[row_leaves:]
    parts = []
    # One or two take no more room than the results do.
    are_many = sum(of_shared) > 2 and size * sum(of_shared) >= _MOST_STORED_PARTIALS
    if are_many or (any(of_shared) and job.differentiable_bulk(rows, shared, marks(shared, of_shared))):
        in_shared = WithPartials(job, (0,) * len(of_rows) + of_shared)
        local = functools.partial(change_in_tiles, in_shared, functools.partial(_map, in_shared, None))
        parts.append(on_each_device(local, layout, job, rows, shared, moving(tangents[1])))
        counts, tangents = of_rows + (0,) * len(of_shared), (tangents[0], ())
    if any(counts):
        with_partials = WithPartials(job, counts)
        results, partials = _map(with_partials, layout, rows, shared)
        parts.append(with_partials.changes(results, partials, tangents, shared))
    else:
        results = _map(job, layout, rows, shared)
    return results, jax.tree.map(
        lambda result, *own: sum(own[1:], own[0]) if own else jnp.zeros_like(result), results, *parts
    )

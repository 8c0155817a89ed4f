"""`map_rows`: the one way to run a row job, for any caller, size and transformation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.host import map_on_host
from jaxposi.numerics.jobs import RowJob, WithPartials
from jaxposi.numerics.partials import chain_rule, count_partials
from jaxposi.numerics.precision import Array, to_working, uses_jax, working_dtype
from jaxposi.numerics.sharding import Layout, find_layout, map_on_devices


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
    return map_on_host(job, rows, shared, np.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows))))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _map(job: RowJob, layout: Layout | None, rows: Any, shared: Any) -> Any:
    return map_on_devices(job, layout, rows, shared)


_map_compiled = jax.jit(_map, static_argnums=(0, 1))


@functools.partial(_map.defjvp, symbolic_zeros=True)
def _map_jvp(
    job: RowJob, layout: Layout | None, primals: tuple[Any, Any], tangents: tuple[Any, Any]
) -> tuple[Any, Any]:
    counts = count_partials(tangents)
    if not any(counts):
        results = _map(job, layout, *primals)
        return results, jax.tree.map(jnp.zeros_like, results)
    results, partials = _map(WithPartials(job, counts), layout, *primals)

    def tangent(result: Array, partial: Array) -> Array:
        # The partials of a row that is left out are zero, but the cotangent that meets them may be NaN.
        return jnp.where(job.counts_in_gradient(result, primals[1]), chain_rule(partial, tangents), 0)

    return results, jax.tree.map(tangent, results, partials)

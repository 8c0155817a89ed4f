"""`map_rows`: the one way to run a row job, for any caller, size and transformation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxposi.numerics.host import map_on_host
from jaxposi.numerics.jobs import RowJob, WithPartials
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
    row_leaves, changes = len(jax.tree.leaves(primals[0])), jax.tree.leaves(tangents)
    counts = tuple(
        0 if isinstance(change, SymbolicZero) else 1 if index < row_leaves else change.size
        for index, change in enumerate(changes)
    )
    if not any(counts):
        results = _map(job, layout, *primals)
        return results, jax.tree.map(jnp.zeros_like, results)
    results, partials = _map(WithPartials(job, counts), layout, *primals)
    accepted = job.accepts(primals[1])

    def tangent(result: Array, partial: Array) -> Array:
        # Both masks are needed: one keeps NaN out of the product, the other out of its transpose.
        counted = jnp.isfinite(result) | jnp.logical_not(accepted)
        partial, total = jnp.where(counted, partial, 0), jnp.zeros_like(result)
        for index, (change, count) in enumerate(zip(changes, counts, strict=True)):
            own = partial[sum(counts[:index]) :][:count]
            if count and index < row_leaves:
                total += own[0] * jnp.broadcast_to(change, result.shape)
            elif count:
                total += jnp.tensordot(change.ravel(), own, 1, precision=lax.Precision.HIGHEST)
        return jnp.where(counted, total, 0)

    return results, jax.tree.map(tangent, results, partials)

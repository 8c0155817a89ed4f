"""Derivatives of functions that treat each row alone, by way of their partial derivatives.

Such a function of `(rows, shared)` has few partials a row: one for each leaf of `rows`, and one
for each entry of `shared`. `counts` gives that number for each leaf, or 0 if it is held fixed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxposi.numerics.precision import Array, is_on_cpu, uses_jax


def moving(tangents: Any) -> list[Array]:
    return [change for change in jax.tree.leaves(tangents) if not isinstance(change, SymbolicZero)]


def count_partials(tangents: tuple[Any, Any]) -> tuple[int, ...]:
    of_rows, of_shared = map(jax.tree.leaves, tangents)
    sizes = [1] * len(of_rows) + [change.size for change in of_shared]
    changes = zip(of_rows + of_shared, sizes, strict=True)
    return tuple(0 if isinstance(change, SymbolicZero) else size for change, size in changes)


def marks(tree: Any, counts: tuple[int, ...]) -> Any:
    """The tree with each leaf replaced by whether it moves. Its leaves are the last that `counts` covers."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, map(bool, counts[len(counts) - len(leaves) :]))


def jvp_at(function: Callable[..., Any], inputs: tuple[Any, ...], changes: dict[int, Array]) -> Any:
    """The JVP in the leaves at these positions only. Zero changes would cost time."""
    leaves, structure = jax.tree.flatten(inputs)

    def restricted(moved: dict[int, Array]) -> Any:
        return function(*jax.tree.unflatten(structure, [moved.get(*pair) for pair in enumerate(leaves)]))

    return jax.jvp(restricted, ({index: leaves[index] for index in changes},), (changes,))


def moving_by_position(tangents: Any) -> dict[int, Array]:
    return {
        i: change
        for i, change in enumerate(jax.tree.leaves(tangents))
        if not isinstance(change, SymbolicZero)
    }


def jvp_of_moving(function: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """`jax.jvp`, for the arguments of a `custom_jvp` rule that takes symbolic zeros."""
    return jvp_at(function, primals, moving_by_position(tangents))


def push_forward(
    function: Callable[..., Any], counts: tuple[int, ...], inputs: tuple[Any, Any], values: Any = ()
) -> tuple[Callable[..., Any], Array]:
    """The JVP of `function(rows, shared, values)` as a function of the direction, and the directions."""
    varied = {index: leaf for index, leaf in enumerate(jax.tree.leaves(inputs)) if counts[index]}

    def along(direction: Array, value_changes: Any = ()) -> Any:
        changes = dict(enumerate(jax.tree.leaves(value_changes), len(counts)))
        for index, leaf in varied.items():
            part = direction[sum(counts[:index]) :][: counts[index]]
            is_whole = counts[index] == math.prod(leaf.shape)
            changes[index] = part.reshape(leaf.shape) if is_whole else jnp.broadcast_to(part, leaf.shape)
        return jvp_at(function, (*inputs, values), changes)

    return along, jnp.eye(sum(counts), dtype=jnp.result_type(*varied.values()))


def chain_rule(partials: Array, tangents: tuple[Any, Any]) -> Array:
    """The change in one result, from its partials along the leading axis."""
    of_rows, of_shared = map(moving, tangents)
    terms = [
        partials[index] * jnp.broadcast_to(change, partials.shape[1:]) for index, change in enumerate(of_rows)
    ]
    if of_shared:
        changes = jnp.concatenate([change.ravel() for change in of_shared])
        terms.append(jnp.tensordot(changes, partials[len(of_rows) :], 1, precision=lax.Precision.HIGHEST))
    return sum(terms[1:], terms[0])


def through_partials(function: Callable[[Any, Any], Any], rows: Any, shared: Any) -> Any:
    """`function(rows, shared)`, whose derivative costs the same along any number of directions."""
    return _through_partials(function, rows, shared) if uses_jax((rows, shared)) else function(rows, shared)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _through_partials(function: Callable[[Any, Any], Any], rows: Any, shared: Any) -> Any:
    return function(rows, shared)


@functools.partial(_through_partials.defjvp, symbolic_zeros=True)
def _through_partials_jvp(
    function: Callable[[Any, Any], Any], primals: Any, tangents: Any
) -> tuple[Any, Any]:
    counts = count_partials(tangents)
    if not any(counts[len(jax.tree.leaves(primals[0])) :]):
        # Rows alone have few directions to begin with, so there is nothing to gain.
        return jvp_of_moving(function, primals, tangents)
    along, directions = push_forward(lambda rows, shared, _: function(rows, shared), counts, primals)
    if is_on_cpu():
        # Side by side, the directions would overflow the cache.
        repeated, partials = lax.map(along, directions)
        results = jax.tree.map(lambda leaf: leaf[0], repeated)
    else:
        results, partials = jax.vmap(along, out_axes=(None, 0))(directions)
    return results, jax.tree.map(lambda own: chain_rule(own, tangents), partials)

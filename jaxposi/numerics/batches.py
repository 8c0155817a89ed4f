"""What loops and branches do under `vmap`, where JAX's own rules are slow or fail across devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.sharding import AxisType, PartitionSpec

from jaxposi.numerics.partials import moving_by_position
from jaxposi.numerics.precision import Array


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """The flag; or under `vmap`, whether it is set for any member. `lax.cond` on it stays a true branch."""
    return flag


@any_in_batch.def_vmap
def _over_batch(size: int, is_batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_in_batch(flag.any()), False


def is_in_shard_map() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def needs_care(mesh: Any) -> bool:
    """Explicit axes are part of an array's type, so they restrict loops and gathers even on one device."""
    return mesh.size > 1 or AxisType.Explicit in mesh.axis_types


def mesh_of(tree: Any) -> Any:
    """The mesh that these traced arrays are on, unless they are inside a `shard_map`."""
    if is_in_shard_map():
        return None
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return next(
        (mesh for mesh in meshes if needs_care(mesh) and AxisType.Manual not in mesh.axis_types), None
    )


def _batch_axes(batched: list[Array], size: int) -> Any:
    """The mesh axes that the batch is split over, or None."""
    if (mesh := mesh_of(batched)) is None:
        return None
    if AxisType.Explicit not in mesh.axis_types:
        # The compiler has yet to place the batch, so it is split if it divides evenly.
        return None if size % mesh.size else mesh.axis_names
    return next(filter(None, (jax.typeof(leaf).sharding.spec[0] for leaf in batched)), None)


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, each device runs `function` on its own members of the batch in turn.

    The result has no reverse-mode derivative, so it belongs inside a `custom_jvp` or a `stop_gradient`.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def over_batch(size: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        (leaves, structure), flags = jax.tree.flatten(arguments), jax.tree.leaves(is_batched)

        def in_turn(*leaves: Array) -> Any:
            def run(own: list[Array]) -> Any:
                merged = [
                    leaf if member is None else member for leaf, member in zip(leaves, own, strict=True)
                ]
                return wrapped(*jax.tree.unflatten(structure, merged))

            return lax.map(run, [leaf if flag else None for leaf, flag in zip(leaves, flags, strict=True)])

        batched = [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag]
        if (axes := _batch_axes(batched, size)) is None:
            results = in_turn(*leaves)
        else:
            specs = tuple(PartitionSpec(axes) if flag else PartitionSpec() for flag in flags)
            results = on_shards(in_turn, mesh_of(batched), specs, PartitionSpec(axes))(*leaves)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


def on_shards(function: Callable[..., Any], mesh: Any, in_specs: Any, out_specs: Any) -> Callable[..., Any]:
    """`jax.shard_map`, for arguments that may be placed otherwise."""

    def run(*arguments: Any) -> Any:
        if AxisType.Explicit in mesh.axis_types:
            arguments = jax.tree.map(
                lambda leaf, spec: jax.sharding.reshard(leaf, jax.NamedSharding(mesh, spec)),
                arguments,
                in_specs,
            )
        mapped = jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        return mapped(*arguments)

    return run


def has_explicit_axes(tree: Any) -> bool:
    return (mesh := mesh_of(tree)) is not None and AxisType.Explicit in mesh.axis_types


def on_every_device(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` for small arguments, in a form that `vmap` can spread over explicit mesh axes.

    JAX cannot batch a loop or a gather along such an axis. So there the members run `one_at_a_time`,
    and a derivative is a product with the whole Jacobian, which is worked out in the same way.
    """
    if not has_explicit_axes(arguments):
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)

    def on_leaves(*leaves: Array) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        changes = moving_by_position(tangents)

        def with_jacobian(*leaves: Array) -> tuple[Any, Any]:
            def floats(moved: dict[int, Array]) -> tuple[Any, Any]:
                results = on_leaves(*(moved.get(*pair) for pair in enumerate(leaves)))
                return jax.tree.map(lambda leaf: leaf if leaf.dtype.kind == "f" else None, results), results

            return jax.jacfwd(floats, has_aux=True)({index: leaves[index] for index in changes})

        def change_in(result: Array, parts: dict[int, Array] | None) -> Array:
            if parts is None:
                return np.zeros(result.shape, jax.dtypes.float0)
            terms = (parts[i] * lax.broadcast(change, result.shape) for i, change in changes.items())
            return sum(term.sum(tuple(range(result.ndim, term.ndim))) for term in terms)

        jacobian, results = on_every_device(with_jacobian, *primals)
        return results, jax.tree.map(change_in, results, jacobian)

    run = jax.custom_jvp(lambda *leaves: one_at_a_time(on_leaves)(*leaves))
    run.defjvp(differentiate, symbolic_zeros=True)
    return run(*leaves)

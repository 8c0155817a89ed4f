"""Runs a job on each device's own rows, so that sharded input gives sharded output with no gathering."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxposi.numerics.batches import is_in_shard_map, mesh_of, needs_care, on_shards
from jaxposi.numerics.rows.jobs import RowJob, run_direct


class Layout(NamedTuple):
    mesh: Any
    axes: tuple[Any, ...]  # for each axis of the rows, the mesh axes that it is split over, or None


def _names(entry: Any) -> set[str]:
    return set() if entry is None else set(entry) if isinstance(entry, tuple) else {entry}


def find_layout(rows: Any) -> Layout | None:
    """How the rows are spread over devices, or None if they are not split."""
    if is_in_shard_map():
        return None
    shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows)))
    axes: list[Any] = [None] * len(shape)
    mesh = None
    for leaf in sorted(jax.tree.leaves(rows), key=np.size, reverse=True):
        if not isinstance(leaf, jax.Array):
            continue
        is_traced = isinstance(leaf, jax.core.Tracer)
        sharding = jax.typeof(leaf).sharding if is_traced else leaf.sharding
        if not isinstance(sharding, NamedSharding) or not needs_care(sharding.mesh):
            continue
        mesh, spec = sharding.mesh.abstract_mesh, list(sharding.spec)
        if is_traced and AxisType.Explicit not in mesh.axis_types:
            # The compiler has yet to place this array. Its first axis that divides evenly is usual.
            even = [length % mesh.size == 0 for length in leaf.shape]
            spec = [None] * even.index(True) + [mesh.axis_names] if any(even) else []
        for axis, entry in enumerate(spec, len(shape) - leaf.ndim):
            if axes[axis] is None and not any(_names(entry) & _names(taken) for taken in axes):
                axes[axis] = entry
    return None if not any(axes) or math.prod(shape) == 0 else Layout(mesh, tuple(axes))


def on_each_device(
    local: Callable[..., Any], layout: Layout | None, job: RowJob, rows: Any, *common: Any
) -> Any:
    """`local(rows, *common)` on each device's own rows. It gives arrays shaped like the job's results.

    The first of `common` is the job's shared parameters.
    """
    if layout is None:
        # Arrays that are made on the way must be on the same mesh as the arguments.
        mesh = mesh_of((rows, common))
        with contextlib.nullcontext() if mesh is None else jax.sharding.use_abstract_mesh(mesh):
            return local(rows, *common)

    def spec_of(leaf: Any) -> PartitionSpec:
        own = layout.axes[len(layout.axes) - leaf.ndim :]
        return PartitionSpec(
            *(entry if length > 1 else None for entry, length in zip(own, leaf.shape, strict=True))
        )

    in_specs = (jax.tree.map(spec_of, rows), jax.tree.map(lambda _: PartitionSpec(), common))
    one_row, parameters = (
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((), leaf.dtype), rows),
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), common[0]),
    )
    outline = jax.eval_shape(functools.partial(run_direct, job, size=1), one_row, parameters)
    out_specs = jax.tree.map(lambda leaf: PartitionSpec(*[None] * (leaf.ndim - 1), *layout.axes), outline)
    return on_shards(local, layout.mesh, (in_specs[0], *in_specs[1]), out_specs)(rows, *common)

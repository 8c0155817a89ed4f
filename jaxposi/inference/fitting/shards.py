"""The pieces of broadcast rows that this process's devices hold."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.precision import Array


def leading_array(rows: list[Any]) -> jax.Array:
    """The largest JAX array, whose placement the others follow."""
    return max((row for row in rows if isinstance(row, jax.Array)), key=lambda row: row.size)


def local_shards(rows: list[Any]) -> Iterator[list[Array]]:
    """The rows on each device, counting replicated rows once. Single values come back on the host."""
    shape, lead = np.broadcast_shapes(*map(np.shape, rows)), leading_array(rows)
    if lead.ndim == 0:
        yield [_host_copy(row) for row in rows]
        return
    lead = lead if lead.shape == shape else jnp.broadcast_to(lead, shape)

    def split(row: Any) -> list[Any]:
        if np.size(row) == 1:
            return [np.reshape(_host_copy(row), ())] * len(lead.addressable_shards)
        if not isinstance(row, jax.Array):
            return [np.broadcast_to(row, shape)[shard.index] for shard in lead.addressable_shards]
        row = row if row.shape == shape else jnp.broadcast_to(row, shape)
        return [shard.data for shard in jax.device_put(row, lead.sharding).addressable_shards]

    for shard, *parts in zip(lead.addressable_shards, *map(split, rows), strict=True):
        if shard.replica_id == 0:
            yield parts


def _host_copy(row: Any) -> Any:
    return jax.device_get(row.addressable_data(0)) if isinstance(row, jax.Array) else row

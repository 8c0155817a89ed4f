"""Loops that are compiled for JAX arrays, and are plain Python for NumPy arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.precision import Array, is_on_cpu, uses_jax

# Each NumPy call has a fixed cost of about a thousand elements' work. Much longer arrays leave the cache.
_NUMPY_ELEMENTS = 2**12
# Enough elements to occupy every thread of a large GPU several times over.
_ACCELERATOR_ELEMENTS = 2**22


def while_loop(condition: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Any:
    if uses_jax(state):
        return lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def map_lines(function: Callable[[Any], Any], lines: Any, size: int = 1) -> Any:
    """`function` on each line of the arrays' first axis, stacked. A call works on `size` elements.

    A CPU takes the lines in turn, so that they stay in its cache and each loops only as long as it
    must. An accelerator takes them side by side, since it pays for each launch.
    """
    count = len(jax.tree.leaves(lines)[0])
    if not uses_jax(lines):
        results = [function(jax.tree.map(lambda leaf, i=i: leaf[i], lines)) for i in range(count)]
        return jax.tree.map(lambda *parts: np.stack(parts), *results)
    if is_on_cpu():
        return lax.map(function, lines)
    most = max(1, _ACCELERATOR_ELEMENTS // max(size, 1))
    return jax.vmap(function)(lines) if most >= count else lax.map(function, lines, batch_size=most)


def map_first(function: Callable[[Array], Any], count: Array, most: int) -> Any:
    """`function` on 0 to `most - 1`, stacked, where only the first `count` matter. A CPU skips the rest."""
    if not is_on_cpu():
        return jax.vmap(function)(jnp.arange(most, dtype=count.dtype))
    traced_once = jax.jit(function)

    def store(index: Array, results: Any) -> Any:
        return jax.tree.map(lambda old, new: old.at[index].set(new), results, traced_once(index))

    blank = jax.tree.map(
        lambda leaf: jnp.zeros((most, *leaf.shape), leaf.dtype), traced_once.eval_shape(count)
    )
    return lax.fori_loop(0 * count, jnp.minimum(count, most), store, blank)


def map_pairs(function: Callable[[Any, Any], Any], rows: Any, lines: Any, size: int) -> Any:
    """`function(rows, line)` for each line, stacked, where the function treats each of `size` rows alone.

    Each leaf of `rows` is a vector or a scalar, and each leaf of `lines` has one number a line.
    """
    if uses_jax((rows, lines)):
        return map_lines(lambda line: function(rows, line), jax.tree.map(jnp.asarray, lines), size)
    count, most = len(jax.tree.leaves(lines)[0]), max(1, _NUMPY_ELEMENTS // size)

    def run(start: int) -> Any:
        taken = min(most, count - start)
        results = function(
            jax.tree.map(lambda leaf: np.tile(leaf, taken) if np.ndim(leaf) else leaf, rows),
            jax.tree.map(lambda leaf: np.repeat(leaf[start : start + taken], size), lines),
        )
        return jax.tree.map(lambda leaf: leaf.reshape(taken, size), results)

    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(run, range(0, count, most)))

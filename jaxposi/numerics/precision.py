"""Who is calling: NumPy callers get NumPy float64, and JAX callers get their own precision."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array, a tracer or a number. No static type covers the arithmetic of them all, so
# the checker accepts any, and holds their use to NumPy's interface, which the rest share.
Array: TypeAlias = np.ndarray | Any

_HOST_TYPES = frozenset([np.ndarray, np.float64, np.bool_, float, int, bool, type(None)])


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """The library is written to NumPy's rules of promotion, whichever its caller has chosen."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def uses_jax(tree: Any) -> bool:
    # Asking whether something is a JAX array is slow, so the usual NumPy types are ruled out first.
    if _HOST_TYPES.issuperset(map(type, tree if isinstance(tree, tuple) else [tree])):
        return False
    leaves = jax.tree.leaves(tree)
    return not _HOST_TYPES.issuperset(map(type, leaves)) and any(isinstance(x, jax.Array) for x in leaves)


def array_module(tree: Any) -> Any:
    """`jax.numpy` for JAX callers and `numpy` for the rest."""
    return jnp if uses_jax(tree) else np


def host_device() -> Any:
    """The device for compiled work on NumPy input: the default one, or the CPU if that has no float64.

    Work that NumPy does itself must not ask: starting a GPU's backend takes seconds and most of its memory.
    """
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        chosen = jax.local_devices(backend=chosen)[0]
    return (
        chosen if chosen.platform in ("cpu", "gpu", "cuda", "rocm") else jax.local_devices(backend="cpu")[0]
    )


def is_on_cpu() -> bool:
    """Whether the program that is being traced is for a CPU. Compiled programs are kept by default device."""
    chosen = jax.default_device.value
    return (jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)) == "cpu"


def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return array_module((condition, if_true, if_false)).where(condition, if_true, if_false)


def frozen(tree: Any) -> Any:
    """The same values with no derivative."""
    return jax.lax.stop_gradient(tree) if uses_jax(tree) else tree


def constant(value: np.ndarray, like: Array) -> Array:
    """Fixed numbers, as the same kind of array as `like`."""
    return array_module(like).asarray(value, like.dtype)


def product(left: Array, right: Array) -> Array:
    """The matrix product, in full precision on any device."""
    if uses_jax((left, right)):
        return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)
    return left @ right


def contract(weights: Array, values: Array) -> Array:
    """The same, of the last axis of `weights` with the first of `values`."""
    if uses_jax((weights, values)):
        return jnp.tensordot(weights, values, 1, precision=jax.lax.Precision.HIGHEST)
    return (weights @ values.reshape(len(values), -1)).reshape(*weights.shape[:-1], *values.shape[1:])


@standard_promotion()
def working_dtype(tree: Any) -> np.dtype:
    """The widest float type among the JAX leaves, at least float32; JAX's default if none is a float."""
    leaves = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return jnp.promote_types(jnp.result_type(0.0, *leaves), jnp.float32)


def by_precision(like: Array, double: Any, single: Any) -> Any:
    """One of two settings, by the precision of `like`."""
    return double if like.dtype == np.float64 else single


@contextlib.contextmanager
def eager_float64(device: Any = None) -> Iterator[None]:
    """Run JAX in float64, at once and on one device, even in the middle of the caller's own trace or mesh."""
    with (
        jax.core.eval_context(),
        jax.set_mesh(None),
        jax.default_device(device or host_device()),
        jax.enable_x64(True),
        standard_promotion(),
    ):
        yield


def for_any_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under `eager_float64` on this thread's device. JAX keeps its settings for each thread."""
    return eager_float64(host_device())(function)


def to_working(tree: Any, dtype: np.dtype) -> Any:
    """Every leaf as `dtype`. Host values stay on the host, so that `jit` places them with the rest."""

    def convert(leaf: Any) -> Array:
        if isinstance(leaf, jax.Array):
            return leaf if leaf.dtype == dtype else leaf.astype(dtype)
        # JAX remembers the precision that a NumPy object was first traced in. A view is new to it.
        return np.asarray(leaf, dtype).view()

    return jax.tree.map(convert, tree)


@standard_promotion()
def call_in_precision(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a JAX function on numeric pytrees, in the caller's precision and kind of array."""
    if uses_jax(arguments):
        return function(*to_working(arguments, working_dtype(arguments)))
    with eager_float64():
        result = function(*to_working(arguments, np.dtype(float)))
        return jax.tree.map(lambda leaf: np.array(leaf)[()], result)


def suits_numpy(tree: Any) -> bool:
    """Whether it has JAX arrays, and their values are all at hand on one CPU. NumPy need not compile."""
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    if not arrays or any(isinstance(leaf, jax.core.Tracer) for leaf in arrays):
        return False
    device = host_device()
    return device.platform == "cpu" and all(
        leaf.devices() == {device} and jax.typeof(leaf).sharding.mesh.empty for leaf in arrays
    )


def via_numpy(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function` on NumPy views of arguments that `suits_numpy`, with JAX results in their precision."""
    dtype = working_dtype(arguments)
    with np.errstate(all="ignore"):
        results = function(*to_working(jax.device_get(arguments), dtype))
        return jax.tree.map(
            lambda x: jax.device_put(np.asarray(x, bool if x.dtype == bool else dtype)), results
        )

"""Where the samplers run, and how they are compiled."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxposi.numerics.precision import eager_float64

# A regression waits longer for the compiler than for its draws, and more optimisation gains it nothing.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
_OPTIONS = {name: value for name, value in _OPTIONS.items() if name not in os.environ.get("XLA_FLAGS", "")}


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=_OPTIONS, **options)


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Float64 on the CPU. The chains are long sequences of tiny steps, each a launch on an accelerator."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        device = None
    with eager_float64(), jax.default_device(device):
        yield


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (JAX calls its BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager:
    """Threads gain nothing on small matrices, and on a busy machine they spend most of the time waiting."""
    return _thread_pools().limit(limits=1, user_api="blas")

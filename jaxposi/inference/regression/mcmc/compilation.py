"""Where the samplers run, and how they are compiled."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxposi.numerics.compiler import quick_to_compile
from jaxposi.numerics.precision import eager_float64
from jaxposi.numerics.threads import SERIAL_BLAS

# Compiling takes longer than sampling, so the programs are only lightly optimised.
_OPTIONS = quick_to_compile(level=1)


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=_OPTIONS, **options)


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Float64 on the CPU. The chains are long sequences of tiny steps, each a launch on an accelerator."""
    import scipy.linalg  # noqa: F401 (JAX calls its BLAS, which must be loaded to be held to one thread)

    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        device = None
    with eager_float64(), jax.default_device(device), SERIAL_BLAS:
        yield

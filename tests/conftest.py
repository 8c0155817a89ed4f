"""Tests run the code that users get, under JAX's strictest rules of promotion."""

import gc
import math
import os

import jax
import pytest

from jaxposi.numerics.rows import host

# On a GPU, the first worker would otherwise take most of the memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

# Tracing makes many small objects, and records where each operation came from.
gc.set_threshold(200_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.fixture(autouse=True)
def no_earlier_calls():
    """Whether NumPy input is compiled depends on the calls so far, which must not include other tests'."""
    host._uncompiled_work.clear()


@pytest.fixture(params=["numpy", "compiled"])
def engine(request, monkeypatch):
    """Runs a test twice, with NumPy input held to each engine."""
    monkeypatch.setattr(host, "_WORK_OF_COMPILING", math.inf if request.param == "numpy" else 0)

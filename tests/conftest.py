"""The suite compiles hundreds of small programs, so it asks the compiler to be quick about them.

Optimised code rounds differently. Run `XLA_FLAGS= pytest` to test that too, as `.ci/run` does.
"""

import gc
import math
import os

import jax
import pytest

from jaxposi.numerics.rows import host

_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))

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

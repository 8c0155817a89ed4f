"""The suite compiles hundreds of small programs, so it asks the compiler to be quick about them.

Optimised code rounds differently. Run `XLA_FLAGS= pytest` to test that too, as `.ci/run` does.
"""

import gc
import os

import jax

_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))

# Tracing makes many small objects, and records where each operation came from.
gc.set_threshold(200_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

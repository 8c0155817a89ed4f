"""The suite compiles hundreds of small programs, so it asks the compiler to be quick about them.

Optimised code rounds differently. Run `XLA_FLAGS= pytest` to test that too, as `.ci/run` does.
"""

import os

import jax

_FLAGS = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))

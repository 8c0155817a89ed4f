"""The suite compiles hundreds of small programs, so it asks the compiler to be quick about them.

`python -m bench.accuracy` repeats the accuracy checks on fully optimised code.
"""

import os

import jax

_FLAGS = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))

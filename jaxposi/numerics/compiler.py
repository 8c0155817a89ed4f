"""Options for programs whose users wait longer for the compiler than for the run."""

import os
from typing import Any

import jax


def quick_to_compile(level: int) -> dict[str, Any]:
    """XLA's options at this optimisation level, less those that the user set in `XLA_FLAGS`."""
    options: dict[str, Any] = {"xla_backend_optimization_level": level}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}

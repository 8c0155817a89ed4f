"""Keeps compiled code between runs of the command."""

import os
import tempfile
import warnings

import jax
import platformdirs


def keep_compilations() -> None:
    """Turns on JAX's cache in `JAX_COMPILATION_CACHE_DIR` or the user's cache folder, if that is writable."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or platformdirs.user_cache_dir("jaxposi")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A full disk or a damaged entry costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")

"""Keeps compiled code between runs of the command."""

import dataclasses
import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs

from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior

MOST_BYTES = 2**27
_COMPONENT_STEP = 8
AnyPrior = TypeVar("AnyPrior", bound=Prior)


def keep_compilations() -> None:
    """Turns on JAX's cache in `JAX_COMPILATION_CACHE_DIR` or the user's cache folder, if that is writable."""
    chosen = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    folder = Path(chosen or platformdirs.user_cache_dir("jaxposi"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if not chosen:  # a chosen folder may hold other programs' code
        _trim(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A full disk or a damaged entry costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _trim(folder: Path) -> None:
    """Removes the oldest entries. JAX's own limit stops all writing once an entry lacks its time stamp."""
    with suppress(OSError):  # another run may be trimming too
        total = 0
        for entry in sorted(folder.glob("*-cache"), key=os.path.getmtime, reverse=True):
            total += entry.stat().st_size
            if total > MOST_BYTES:
                entry.unlink()


def padded(prior: AnyPrior) -> AnyPrior:
    """The same prior in one of a few sizes, since each size of mixture is compiled anew."""
    if isinstance(prior, CovariatePrior):
        return dataclasses.replace(prior, mixture=padded(prior.mixture))
    if not isinstance(prior, NormalMixture) or len(prior.weights) < _COMPONENT_STEP:
        return prior
    extra = -len(prior.weights) % _COMPONENT_STEP

    def longer(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: np.pad(
                x, [(0, 0)] * (x.ndim - 1) + [(0, extra)], "constant" if "weights" in name else "edge"
            )
            for name, x in fields.items()
            if isinstance(x, np.ndarray) and x.ndim
        }

    draws = prior.draws and prior.draws._replace(**longer(prior.draws._asdict()))
    return dataclasses.replace(prior, **longer(vars(prior)), draws=draws)

"""Bayesian post-selection inference in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxposi._public import *  # noqa: F403


# The names load on first use, so that `jaxposi --help` does not wait for JAX.
def __getattr__(name: str) -> Any:
    if name == "__all__" or not name.startswith("_"):
        public = importlib.import_module("jaxposi._public")
        globals().update({known: getattr(public, known) for known in public.__all__}, __all__=public.__all__)
    if name not in globals():
        raise AttributeError(f"module 'jaxposi' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return __getattr__("__all__")

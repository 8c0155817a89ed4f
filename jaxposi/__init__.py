"""Bayesian post-selection inference in JAX."""

import importlib as _importlib
import typing as _typing

from jaxposi.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from jaxposi.api import *  # noqa: F403
else:
    # The command starts here too, and its help must not wait for JAX (PEP 562).
    def __getattr__(name: str) -> object:
        api = _importlib.import_module("jaxposi.api")
        globals().update({each: getattr(api, each) for each in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"module 'jaxposi' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})

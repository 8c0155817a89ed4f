"""The threads that NumPy work runs on."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_MAX_THREADS = 16


@functools.cache
def _blas(has_scipy: bool) -> ThreadpoolController:
    """The libraries that are loaded. SciPy brings its own, so its import calls for a new search."""
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any call is under way, and then restores it.

    Its threads wait for each other by spinning, so on a busy machine a small product takes milliseconds.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._calls == 0:
                self._limit.enter_context(_blas("scipy.linalg" in sys.modules).limit(limits=1))
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls == 0:
                self._limit.close()


SERIAL_BLAS = _SerialBlas()


@contextlib.contextmanager
def numpy_as_engine() -> Iterator[None]:
    """For code that also runs on JAX, which meets overflow and NaN in silence."""
    with SERIAL_BLAS, np.errstate(all="ignore"):
        yield


def in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`work` on each item, on all cores."""
    if len(items) < 2:
        return list(map(work, items))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(cores, _MAX_THREADS))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)

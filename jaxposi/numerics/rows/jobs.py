"""Row jobs: functions that treat each row alone, described so that they can be batched and interpolated."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxposi.numerics.precision import Array, array_module, where


@dataclasses.dataclass(frozen=True)
class RowJob:
    """A function of `rows` and `shared`, both pytrees. Subclasses are frozen dataclasses.

    Each leaf of `rows` is a vector with an entry per row, or a scalar that all rows have in common.
    Each result is an array whose last axis runs over the rows. A job needs only forward-mode
    derivatives, so it may loop until it converges. It marks a bad row with NaN. It answers NumPy
    arrays with NumPy, unless it sets `calls_jax`.
    """

    calls_jax = False
    program_length = 1  # how many times as long as a posterior's mean it takes to compile

    def core(self, rows: Any, shared: Any) -> Any:
        """The costly part. Here every leaf of `rows` is a vector."""
        raise NotImplementedError

    def finish(self, values: Any, rows: Any, shared: Any) -> Any:
        """The cheap part, from the core's values to the results."""
        return values

    def in_bulk(self, rows: Any, shared: Any) -> tuple[Any, Array] | None:
        """A quicker way to the results of most rows at once, or None if the job has none for this input.

        The leaves of `rows` are not broadcast. It gives the results and a mask of the rows that it
        leaves to `core`, both in the broadcast shape. It is never differentiated.
        """
        return None

    def differentiable_bulk(self, rows: Any, shared: Any, moves: Any) -> Callable[[Any], Any] | None:
        """The same as a function of `shared`, if it has a derivative in the leaves that `moves` marks."""
        return None

    def work(self, rows: Any, shared: Any) -> int:
        """About how many values of an integrand a row takes, judging by types and shapes alone."""
        return 1

    def fanout(self, shared: Any) -> int:
        """About how many numbers a row's widest intermediate array holds. This sizes the batches."""
        return 1

    def accepts(self, shared: Any) -> Array:
        """Whether the shared parameters are valid. Otherwise all results and derivatives are NaN."""
        return True


class SmoothJob(RowJob):
    """A job whose core is smooth in some coordinates, so that it can be interpolated over many rows."""

    branches = 1  # how many separately smooth sheets the rows fall on

    def is_interpolated(self) -> bool:
        return True

    def tolerance(self, values: Any, rows: Any) -> Any:
        """The error allowed in each of the core's values. The last axis runs over one cell."""
        raise NotImplementedError

    def to_chart(self, rows: Any) -> tuple[Array, Any]:
        """Each row's branch and coordinates. Those that are vectors are the interpolant's axes."""
        return 0, rows

    def from_chart(self, branch: Array, coordinates: Any) -> Any:
        """The inverse of `to_chart`."""
        return coordinates

    def fold(self, branch: Array, rows: Any, shared: Any) -> Array:
        """The branch to use in place of each, where a symmetry makes two of them hold the same values.

        Derivatives do not share the symmetry, so `WithPartials` does not pass this on.
        """
        return branch

    def has_kinks(self, shared: Any) -> Array:
        """Whether the core can turn a corner with no warning in the values nearby."""
        return False

    def width(self) -> int:
        """How many times the usual few values the core gives. This sizes the look-ups."""
        return 1


@functools.partial(jax.jit, static_argnums=0)
def _core(job: RowJob, rows: Any, shared: Any) -> Any:
    return job.core(rows, shared)


def run_core(job: RowJob, rows: Any, shared: Any, size: int) -> Any:
    """The core on `size` rows. JAX traces it once for each size, however many places use it."""
    xp = array_module((rows, shared))
    rows = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, (size,)), rows)
    return job.core(rows, shared) if xp is np else _core(job, rows, shared)


def run_finish(job: RowJob, values: Any, rows: Any, shared: Any) -> Any:
    accepted = job.accepts(shared)
    return jax.tree.map(lambda leaf: where(accepted, leaf, np.nan), job.finish(values, rows, shared))


def run_direct(job: RowJob, rows: Any, shared: Any, size: int) -> Any:
    return run_finish(job, run_core(job, rows, shared, size), rows, shared)

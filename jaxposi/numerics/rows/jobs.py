"""Row jobs: functions that treat each row alone, described so that they can be batched and tabulated."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxposi.numerics.partials import chain_rule, push_forward
from jaxposi.numerics.precision import Array, by_precision


@dataclasses.dataclass(frozen=True)
class RowJob:
    """A function of `rows` and `shared`, both pytrees. Subclasses are frozen dataclasses.

    Each leaf of `rows` is a vector with an entry per row, or a scalar that all rows have in common.
    Each result is an array whose last axis runs over the rows. A job needs only forward-mode
    derivatives, so it may loop until it converges. It marks a bad row with NaN.
    """

    def core(self, rows: Any, shared: Any) -> Any:
        """The costly and smooth part, which a table may stand in for. Here every leaf is a vector."""
        raise NotImplementedError

    def finish(self, values: Any, rows: Any, shared: Any) -> Any:
        """The cheap part, from the core's values to the results."""
        return values

    def cost(self, shared: Any) -> float:
        """Roughly how many nanoseconds the core takes a row. A table is built when that adds up."""
        return 0.0

    def fanout(self, shared: Any) -> int:
        """Roughly how many numbers a row's widest intermediate array holds. This sizes the batches."""
        return 1

    def accepts(self, shared: Any) -> Array:
        """Whether the shared parameters are valid. Otherwise all results and derivatives are NaN."""
        return True

    # A job that states a cost also says how to tabulate it.

    def tolerance(self, values: Any, rows: Any) -> Any:
        """The error that a table may make in each of the core's values. The last axis runs over one cell."""
        raise NotImplementedError

    def width(self) -> int:
        """How many times the usual few values the core gives. This sizes the look-ups."""
        return 1

    def branches(self) -> int:
        """How many separately smooth sheets the rows fall on."""
        return 1

    def fold(self, branch: Array, rows: Any, shared: Any) -> Array:
        """The branch to use in place of each, where a symmetry makes two of them hold the same values.

        Derivatives do not share the symmetry, so `WithPartials` does not pass this on.
        """
        return branch

    def has_kinks(self, shared: Any) -> Array:
        """Whether the core can turn a corner with no warning in the values nearby."""
        return False

    def to_chart(self, rows: Any) -> tuple[Array, Any]:
        """Each row's sheet, and coordinates in which the core is smooth. The vectors are the table's axes."""
        return 0, rows

    def from_chart(self, branch: Array, coordinates: Any) -> Any:
        """The inverse of `to_chart`."""
        return coordinates


@functools.partial(jax.jit, static_argnums=0)
def _core(job: RowJob, rows: Any, shared: Any) -> Any:
    return job.core(rows, shared)


def run_core(job: RowJob, rows: Any, shared: Any, size: int) -> Any:
    """The core on `size` rows. It is traced once for each size, however many places use it."""
    return _core(job, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size,)), rows), shared)


def run_finish(job: RowJob, values: Any, rows: Any, shared: Any) -> Any:
    accepted = job.accepts(shared)
    return jax.tree.map(lambda leaf: jnp.where(accepted, leaf, jnp.nan), job.finish(values, rows, shared))


def run_direct(job: RowJob, rows: Any, shared: Any, size: int) -> Any:
    return run_finish(job, run_core(job, rows, shared, size), rows, shared)


@dataclasses.dataclass(frozen=True)
class WithPartials(RowJob):
    """A job's results and, along a new leading axis, their partial derivatives.

    Derivatives are row functions too, so they get the same batching and tables, and reverse mode
    never has to store a quadrature. Wrapping this job again gives second derivatives.

    Attributes:
        job: The job to differentiate.
        counts: How many partials each leaf of `(rows, shared)` gets.
    """

    job: RowJob
    counts: tuple[int, ...]

    def _push(self, function: Callable[..., Any], inputs: Any, values: Any = (), partials: Any = ()) -> Any:
        """`function(rows, shared, values)` and its derivative along each unit direction."""
        along, directions = push_forward(function, self.counts, inputs, values)
        return jax.vmap(along, out_axes=(None, 0))(directions, partials)

    def core(self, rows: Any, shared: Any) -> Any:
        return self._push(lambda rows, shared, _: self.job.core(rows, shared), (rows, shared))

    def finish(self, values: Any, rows: Any, shared: Any) -> Any:
        def finish(rows: Any, shared: Any, values: Any) -> Any:
            return self.job.finish(values, rows, shared)

        results, partials = self._push(finish, (rows, shared), *values)
        return results, self._where_counted(results, partials, shared)

    def changes(self, results: Any, partials: Any, tangents: tuple[Any, Any], shared: Any) -> Any:
        """The change in each result."""
        # A row that is left out has zero partials, but the cotangent that meets them may be NaN.
        return self._where_counted(
            results, jax.tree.map(lambda own: chain_rule(own, tangents), partials), shared
        )

    def _where_counted(self, results: Any, derivatives: Any, shared: Any) -> Any:
        """A bad row is left out of a derivative, but bad parameters spoil all of it."""
        spoilt = jnp.logical_not(self.accepts(shared))
        return jax.tree.map(
            lambda result, own: jnp.where(jnp.isfinite(result) | spoilt, own, 0), results, derivatives
        )

    def cost(self, shared: Any) -> float:
        return self.job.cost(shared) * (1 + sum(self.counts) / 2)

    def fanout(self, shared: Any) -> int:
        return self.job.fanout(shared) * (1 + sum(self.counts) // 4)

    def accepts(self, shared: Any) -> Array:
        return self.job.accepts(shared)

    def tolerance(self, values: Any, rows: Any) -> Any:
        # The values decide how fine the table is. The partials vary on the same scales, so they need
        # only a loose check, relative to the largest in the cell since they cross zero.
        def loose(of_value: Array, partial: Array) -> Array:
            largest = jnp.where(jnp.isfinite(partial), jnp.abs(partial), 0).max(-1, keepdims=True)
            return 30 * of_value + by_precision(partial, 1e-6, 1e-3) * largest

        of_values = self.job.tolerance(values[0], rows)
        return of_values, jax.tree.map(loose, of_values, values[1])

    def width(self) -> int:
        return self.job.width() * (1 + sum(self.counts))

    def branches(self) -> int:
        return self.job.branches()

    def has_kinks(self, shared: Any) -> Array:
        return self.job.has_kinks(shared)

    def to_chart(self, rows: Any) -> tuple[Array, Any]:
        return self.job.to_chart(rows)

    def from_chart(self, branch: Array, coordinates: Any) -> Any:
        return self.job.from_chart(branch, coordinates)

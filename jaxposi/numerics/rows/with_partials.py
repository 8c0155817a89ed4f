"""A job's derivatives, as a job."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxposi.numerics.partials import chain_rule, push_forward
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.rows.jobs import SmoothJob


@dataclasses.dataclass(frozen=True)
class WithPartials(SmoothJob):
    """A job's results and, along a new leading axis, their partial derivatives.

    Derivatives are row functions too, so they get the same batching and interpolants, and reverse mode
    never has to store a quadrature. Wrapping this job again gives second derivatives.

    Attributes:
        job: The job to differentiate.
        counts: How many partials each leaf of `(rows, shared)` gets.
    """

    job: Any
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

    def work(self, rows: Any, shared: Any) -> int:
        return self.job.work(rows, shared) * (2 + sum(self.counts)) // 2

    def is_interpolated(self) -> bool:
        return isinstance(self.job, SmoothJob) and self.job.is_interpolated()

    def fanout(self, shared: Any) -> int:
        return self.job.fanout(shared) * (1 + sum(self.counts) // 4)

    def accepts(self, shared: Any) -> Array:
        return self.job.accepts(shared)

    def tolerance(self, values: Any, rows: Any) -> Any:
        # The values decide how fine the interpolant is. The partials vary on the same scales, so they need
        # only a loose check, relative to the largest in the cell since they cross zero.
        def loose(of_value: Array, partial: Array) -> Array:
            largest = jnp.where(jnp.isfinite(partial), jnp.abs(partial), 0).max(-1, keepdims=True)
            return 30 * of_value + by_precision(partial, 1e-6, 1e-3) * largest

        of_values = self.job.tolerance(values[0], rows)
        return of_values, jax.tree.map(loose, of_values, values[1])

    def width(self) -> int:
        return self.job.width() * (1 + sum(self.counts))

    @property
    def branches(self) -> int:  # type: ignore[override]
        return self.job.branches

    def has_kinks(self, shared: Any) -> Array:
        return self.job.has_kinks(shared)

    def to_chart(self, rows: Any) -> tuple[Array, Any]:
        return self.job.to_chart(rows)

    def from_chart(self, branch: Array, coordinates: Any) -> Any:
        return self.job.from_chart(branch, coordinates)

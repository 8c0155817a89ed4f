"""What the summaries of a row share: its posterior, and a chart in which they vary smoothly."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.integrators import Integrator
from jaxposi.inference.kernel.tilted import Tilted, has_closed_form, integration_cost
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt, Tilt, Unadjusted
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array
from jaxposi.numerics.rows.jobs import RowJob

# The chart gives half its length to z within _KNEE of a bound, and ends at _REACH from it.
_KNEE, _REACH = 4.0, 4096.0


class Row(NamedTuple):
    b: Array
    rule: Rule | None  # None for the random kind, whose posterior ignores the selection
    se: Array
    at: Array = None  # the summary's own argument, if it has one
    missed: Array = None  # at a table's nodes, whether to condition on not being selected

    def is_usable(self) -> Array:
        usable = (abs(self.b) < np.inf) & (self.se < np.inf) & (self.se > 0)
        return usable if self.rule is None else usable & self.rule.is_valid()

    def bounds(self, like: Array) -> tuple[Array, Array]:
        if self.rule is None or not self.rule.is_interval:
            return (jnp.zeros_like(like),) * 2
        return self.rule.finite_bounds(like)

    def is_inside(self, z: Array) -> Array:
        """Whether z fell in the rule's interval, selected or not. For other rules, whether it was missed."""
        if self.missed is not None:
            return self.missed
        if self.rule is None:
            return jnp.zeros(z.shape, bool)
        return self.rule.contains(z) == (self.rule.is_interval and self.rule.inside)

    def likelihood(self, z: Array) -> Tilt:
        assert self.rule is not None
        if self.rule.is_interval:
            return Likelihood(z, *self.bounds(z), self.is_inside(z))
        return RuleTilt(self.rule, jnp.zeros_like(z), "log_likelihood", z, ~self.is_inside(z))


def _room(row: Row, inside: Array, lower: Array, upper: Array) -> Array:
    """How far z can be from the nearer bound."""
    is_bounded = inside & (row.rule is not None and row.rule.is_interval)
    return jnp.where(is_bounded, jnp.minimum((upper - lower) / 2, _REACH), _REACH)


@dataclasses.dataclass(frozen=True)
class Summary(RowJob):
    """A function of each row's posterior. A subclass gives `values` and `tolerance`."""

    is_adjusted: bool
    integrator: Integrator | None

    # The cost in whole integrals.
    integrals = 1

    def posterior(self, row: Row, prior: Prior) -> Tilted:
        z = jnp.where(row.is_usable(), row.b / row.se, jnp.nan)
        tilt = row.likelihood(z) if self.is_adjusted else Unadjusted(z)
        return Tilted(prior, tilt, jnp.broadcast_to(row.se, z.shape), self.integrator)

    def values(self, posterior: Tilted, row: Row) -> Any:
        raise NotImplementedError

    def core(self, rows: Row, shared: Prior) -> Any:
        usable = rows.is_usable()
        # A harmless stand-in keeps a bad row from holding up the loops of its batch.
        rows = rows._replace(b=jnp.where(usable, rows.b, 0), se=jnp.where(usable, rows.se, 1))
        values = self.values(self.posterior(rows, shared), rows)
        return jax.tree.map(lambda value: jnp.where(usable, value, jnp.nan), values)

    def accepts(self, shared: Prior) -> Array:
        return shared.is_valid()

    def cost(self, shared: Prior) -> float:
        # A named integrator is used on every row, never through a table.
        return 0.0 if self.integrator else self.row_cost(shared)

    def row_cost(self, prior: Prior) -> float:
        return self.integrals * integration_cost(prior, self.is_adjusted)

    def fanout(self, shared: Prior) -> int:
        if has_closed_form(shared, self.is_adjusted, self.integrator):
            return max(1, shared.piece_count() * min(self.integrals, 8) // 8)
        return 16 if self.integrator is None else max(16, self.integrator.nodes // 4)

    def branches(self) -> int:
        return 4

    def to_chart(self, rows: Row) -> tuple[Array, Row]:
        """The branch is the nearer bound and the side of it. The first axis is the warped gap to it."""
        z = rows.b / rows.se
        z = jnp.broadcast_to(z, jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves((z, rows.rule)))))
        (lower, upper), inside = rows.bounds(z), rows.is_inside(z)
        at_upper = z >= (lower + upper) / 2
        gap = jnp.abs(z - jnp.where(at_upper, upper, lower))
        room = _room(rows, inside, lower, upper)
        warped = jnp.where(
            rows.is_usable() & (gap <= _REACH), gap * (room + _KNEE) / (room * (gap + _KNEE)), jnp.nan
        )
        return 2 * jnp.int32(inside) + jnp.int32(at_upper), rows._replace(b=warped, se=log(rows.se))

    def from_chart(self, branch: Array, coordinates: Row) -> Row:
        warped, se = coordinates.b, jnp.exp(coordinates.se)
        (lower, upper), inside, at_upper = coordinates.bounds(warped), branch >= 2, branch % 2 == 1
        room = _room(coordinates, inside, lower, upper)
        gap = warped * _KNEE / (1 + _KNEE / room - warped)
        if coordinates.rule is not None and not coordinates.rule.is_interval:
            return coordinates._replace(b=jnp.where(at_upper, gap, -gap) * se, se=se, missed=inside)
        z = jnp.where(at_upper, upper, lower) + jnp.where(at_upper == inside, -gap, gap)
        return coordinates._replace(b=z * se, se=se)

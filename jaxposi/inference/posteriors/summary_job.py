"""A row's posterior, of which every summary is a function. With z = b / se and t = β / se, it is

    random kind:  p(t | z) ∝ π(t) exp(-(z - t)² / 2)
    fixed kind:   p(t | z) ∝ π(t) exp(-(z - t)² / 2) / P(t)

where P(t) is the chance of selection, or of its opposite for a row that was not selected. `Tilted`
integrates the prior π times the rest, which `kernel/tilts.py` gives.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.integrators import Integrator
from jaxposi.inference.kernel.row_priors import PriorJob
from jaxposi.inference.kernel.tilted import Tilted, has_closed_form, integration_work
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt, Tilt, Unadjusted
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, is_usable
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array, array_module

# Summaries change fastest within a few standard errors of a bound. So the interpolant's first axis gives
# half its length to z within _KNEE of one, and ends at _REACH from it.
_KNEE, _REACH = 4.0, 4096.0


class Row(NamedTuple):
    b: Array
    rule: Rule | None  # None for the random kind, whose posterior ignores the selection
    se: Array
    at: Any = None  # the summary's own argument, if it has one
    missed: Array = None  # at an interpolant's nodes, whether to condition on not being selected

    def is_usable(self) -> Array:
        return is_usable(self.se, self.rule, self.b)

    def bounds(self, like: Array) -> tuple[Array, Array]:
        if self.rule is None or not self.rule.is_interval:
            return (array_module(like).zeros_like(like),) * 2
        return self.rule.finite_bounds(like)

    def is_inside(self, z: Array) -> Array:
        """Whether z fell in the rule's interval, selected or not. For other rules, whether it was missed."""
        if self.missed is not None:
            return self.missed
        if self.rule is None:
            return array_module(z).zeros(z.shape, bool)
        return self.rule.contains(z) == (self.rule.is_interval and self.rule.inside)

    def likelihood(self, z: Array) -> Tilt:
        assert self.rule is not None
        if self.rule.is_interval:
            return Likelihood(z, *self.bounds(z), self.is_inside(z))
        return RuleTilt(self.rule, array_module(z).zeros_like(z), "log_likelihood", z, ~self.is_inside(z))


def _room(row: Row, inside: Array, lower: Array, upper: Array) -> Array:
    """How far z can be from the nearer bound."""
    is_bounded = inside & (row.rule is not None and row.rule.is_interval)
    return jnp.where(is_bounded, jnp.minimum((upper - lower) / 2, _REACH), _REACH)


@dataclasses.dataclass(frozen=True)
class Summary(PriorJob):
    """A function of each row's posterior. A subclass gives `values` and `tolerance`."""

    is_adjusted: bool
    integrator: Integrator | None

    # The work in whole integrals.
    integrals = 1
    branches = 4

    def posterior(self, row: Row, prior: Prior) -> Tilted:
        xp = array_module(row.b)
        z = xp.where(row.is_usable(), row.b / row.se, np.nan)
        tilt = row.likelihood(z) if self.is_adjusted else Unadjusted(z)
        return Tilted(prior, tilt, xp.broadcast_to(row.se, z.shape), self.integrator)

    def values(self, posterior: Tilted, row: Row) -> Any:
        raise NotImplementedError

    def core(self, rows: Row, shared: Prior) -> Any:
        xp = array_module(rows.b)
        usable = rows.is_usable()
        # Harmless values keep a bad row from holding up the loops of its batch.
        rows = rows._replace(b=xp.where(usable, rows.b, 0), se=xp.where(usable, rows.se, 1))
        values = self.values(self.posterior(rows, shared), rows)
        return jax.tree.map(lambda value: xp.where(usable, value, np.nan), values)

    def work(self, rows: Row, shared: Prior) -> int:
        return self.integrals * integration_work(shared, self.is_adjusted, rows.rule)

    def fanout(self, shared: Prior) -> int:
        if has_closed_form(shared, self.is_adjusted, self.integrator):
            return max(1, shared.piece_count() * min(self.integrals, 8) // 8)
        return 16 if self.integrator is None else max(16, self.integrator.nodes // 4)

    def is_interpolated(self) -> bool:
        # A named integrator is used on every row.
        return self.integrator is None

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

"""The posterior's summaries, each as a row job."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxposi.inference.integrators import Integrator
from jaxposi.inference.tilted import Tilted, has_closed_form, integration_cost
from jaxposi.inference.tilts import Likelihood, Unadjusted
from jaxposi.model.priors import NormalMixture, Prior
from jaxposi.model.rules import Rule, TwoSided
from jaxposi.numerics.elementary import log
from jaxposi.numerics.jobs import RowJob
from jaxposi.numerics.moments import common_scale, mix
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.roots import find_root, with_slope

# The chart gives half its length to z within _KNEE of a bound, and ends at _REACH from it.
_KNEE, _REACH = 4.0, 4096.0


class Row(NamedTuple):
    b: Array
    rule: Rule | None  # None for the random kind, whose posterior ignores the selection
    se: Array
    at: Array = None  # the summary's own argument, if it has one

    def is_usable(self) -> Array:
        usable = jnp.isfinite(self.b) & jnp.isfinite(self.se) & (self.se > 0)
        return usable if self.rule is None else usable & self.rule.is_valid()

    def bounds(self, like: Array) -> tuple[Array, Array]:
        return (jnp.zeros_like(like),) * 2 if self.rule is None else self.rule.finite_bounds(like)

    def is_inside(self, z: Array) -> Array:
        """Whether z fell in the rule's interval, be that the selected part or the rest."""
        return jnp.zeros(z.shape, bool) if self.rule is None else self.rule.contains(z) == self.rule.inside


@dataclasses.dataclass(frozen=True)
class Summary(RowJob):
    """What the summaries share: the row's posterior, and a chart in which it varies smoothly."""

    is_adjusted: bool
    integrator: Integrator | None

    # The cost in whole integrals.
    integrals = 1

    def posterior(self, row: Row, prior: Prior) -> Tilted:
        z = jnp.where(row.is_usable(), row.b / row.se, jnp.nan)
        tilt = Likelihood(z, *row.bounds(z), row.is_inside(z)) if self.is_adjusted else Unadjusted(z)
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
        room = jnp.where(inside, jnp.minimum((upper - lower) / 2, _REACH), _REACH)
        warped = jnp.where(
            rows.is_usable() & (gap <= _REACH), gap * (room + _KNEE) / (room * (gap + _KNEE)), jnp.nan
        )
        return 2 * jnp.int32(inside) + jnp.int32(at_upper), rows._replace(b=warped, se=log(rows.se))

    def from_chart(self, branch: Array, coordinates: Row) -> Row:
        warped, se = coordinates.b, jnp.exp(coordinates.se)
        (lower, upper), inside, at_upper = coordinates.bounds(warped), branch >= 2, branch % 2 == 1
        room = jnp.where(inside, jnp.minimum((upper - lower) / 2, _REACH), _REACH)
        gap = warped * _KNEE / (1 + _KNEE / room - warped)
        z = jnp.where(at_upper, upper, lower) + jnp.where(at_upper == inside, -gap, gap)
        return coordinates._replace(b=z * se, se=se)


def _allowed(like: Array) -> float:
    """A table's share of the promised error in a mean, in standard errors."""
    return by_precision(like, 7e-8, 4e-5)


def _rounding(value: Array) -> Array:
    return 30 * jnp.finfo(value.dtype).eps * jnp.abs(value)


class MeanAndVariance(Summary):
    """The core's mean has the sign of b taken out, so that a symmetric problem needs half the table."""

    def _outward(self, row: Row) -> Array:
        return jnp.where(row.b < 0, -1, 1) if isinstance(row.rule, TwoSided | None) else 1

    def values(self, posterior: Tilted, row: Row) -> tuple[Array, Array]:
        whole = posterior.moments()
        return whole.mean * self._outward(row), whole.var

    def finish(self, values: tuple[Array, Array], rows: Row, shared: Prior) -> tuple[Array, Array]:
        return values[0] * self._outward(rows) * rows.se, jnp.where(values[1] < 0, 0, values[1]) * rows.se**2

    def fold(self, branch: Array, rows: Row, shared: Prior) -> Array:
        return branch | jnp.int32(shared.is_symmetric()) if isinstance(rows.rule, TwoSided | None) else branch

    def tolerance(self, values: tuple[Array, Array], rows: Row) -> tuple[Array, Array]:
        spread = jnp.sqrt(values[1])
        allowed = _allowed(spread) * jnp.maximum(spread, 1)
        return allowed + _rounding(values[0]), allowed * (2 * spread + allowed)


class Quantile(Summary):
    """`row.at` is the normal score of the level."""

    integrals = 10

    def values(self, posterior: Tilted, row: Row) -> Any:
        whole, scores = posterior.moments(), row.at
        quantile = posterior.quantile(jnp.where(jnp.isinf(scores), 0, scores), whole)
        first, last = posterior.support()
        at_end = jnp.where(jnp.isnan(quantile), jnp.nan, jnp.where(scores < 0, first, last))
        return jnp.where(jnp.isinf(scores), at_end, quantile)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return values * rows.se

    def tolerance(self, values: Array, rows: Row) -> Array:
        return by_precision(values, 7e-7, 4e-5) + _rounding(values)

    def has_kinks(self, shared: Prior) -> Array:
        return (shared.scales == 0).any() if isinstance(shared, NormalMixture) else True


class _LogValued(Summary):
    def tolerance(self, values: Any, rows: Row) -> Any:
        return jax.tree.map(lambda value: _allowed(value) + _rounding(value), values)


def _probability(log_probability: Array) -> Array:
    """`exp`, held to one against rounding without losing the derivative."""
    probability = jnp.exp(log_probability)
    return probability - jax.lax.stop_gradient(jnp.maximum(probability - 1, 0))


class Cdf(_LogValued):
    integrals = 2

    def values(self, posterior: Tilted, row: Row) -> Array:
        # Multiplying by the inverse, as for the prior's locations, keeps a tie with a point mass exact.
        share = posterior.split(row.at * (1 / row.se))[1]
        return jnp.where(jnp.isnan(row.at), jnp.nan, share)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return _probability(values)


class FalseSignRate(_LogValued):
    integrals = 2

    def values(self, posterior: Tilted, row: Row) -> tuple[Array, ...]:
        return posterior.split(0.0)[1:]

    def finish(self, values: tuple[Array, Array], rows: Row, shared: Prior) -> Array:
        return _probability(jnp.minimum(*values))


class _Normalised(_LogValued):
    """A closed form divided by the posterior's mass. Only the mass is tabulated."""

    def values(self, posterior: Tilted, row: Row) -> Array:
        return posterior.moments().log_mass

    def to_chart(self, rows: Row) -> tuple[Array, Row]:
        # The argument is no axis, but the table needs one even where nothing else varies.
        b = jnp.broadcast_to(rows.b, jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(rows))))
        return super().to_chart(
            rows._replace(b=b, at=jax.tree.map(lambda at: jnp.zeros((), at.dtype), rows.at))
        )

    def posterior_for(self, log_mass: Array, rows: Row, prior: Prior) -> Tilted:
        return self.posterior(rows._replace(b=jnp.broadcast_to(rows.b, log_mass.shape)), prior)


class LogDensity(_Normalised):
    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        t = jnp.broadcast_to(rows.at / rows.se, values.shape)
        log_density = self.posterior_for(values, rows, shared).log_density(t)
        return jnp.where(jnp.isinf(t), -jnp.inf, log_density) - values - jnp.log(rows.se)


class NullProbability(_Normalised):
    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return _probability(
            self.posterior_for(values, rows, shared).log_point_mass(jnp.zeros_like(values)) - values
        )


class Mode(Quantile):
    def has_kinks(self, shared: Prior) -> Array:
        return True

    def row_cost(self, prior: Prior) -> float:
        return (4 + prior.piece_count()) * integration_cost(prior, True)

    def fanout(self, shared: Prior) -> int:
        return max(16, 2 * shared.piece_count() ** 2)

    def values(self, posterior: Tilted, row: Row) -> Array:
        parts, pieces = posterior.parts(), posterior.pieces()
        whole, is_point = mix(parts), pieces.scale == 0
        first, last = posterior.support()

        def descent(t: Array) -> tuple[Array, Array]:
            # Outside the support the way up is back in.
            value, bend = with_slope(lambda t: -with_slope(posterior.log_density)(t)[1])(t)
            beyond = (t < first) | (t >= last)
            return jnp.where(beyond, jnp.where(t < first, -1, 1), value), jnp.where(beyond, 0, bend)

        # Climb from each piece's mean, each piece's centre and the estimate, and keep the highest peak.
        spread = jnp.nan_to_num(jnp.sqrt(parts.var), nan=1.0)
        starts = jnp.concatenate([jnp.nan_to_num(parts.mean), pieces.loc, (row.b / row.se)[None]])
        widths = jnp.concatenate([spread, jnp.minimum(spread, pieces.scale), jnp.ones_like(spread[:1])])
        steps = jnp.where(widths > 0, widths / 2, 0.5)
        corners = posterior.corners()
        peaks = find_root(descent, jnp.clip(starts, first, last), steps, jumps=corners[:, None])
        nudge = 16 * jnp.finfo(peaks.dtype).eps * jnp.abs(peaks) + 1e-30
        heights = jnp.fmax(posterior.log_density(peaks - nudge), posterior.log_density(peaks + nudge))
        peak = jnp.take_along_axis(peaks, jnp.nan_to_num(heights, nan=-jnp.inf).argmax(0)[None], 0)[0]

        top, masses = common_scale(parts.exponent, parts.factor)
        log_points = jnp.where(is_point, jax.vmap(posterior.log_point_mass)(pieces.loc), -jnp.inf)
        heaviest = jnp.take_along_axis(pieces.loc, log_points.argmax(0)[None], 0)[0]
        wins = log_points.max(0) > top + jnp.log(jnp.where(is_point, 0, masses).sum(0))
        return jnp.where(jnp.isnan(whole.factor), jnp.nan, jnp.where(wins, heaviest, peak))

"""The posterior's summaries, each as a row job."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.integrators import Grid
from jaxposi.inference.kernel.tilted import Tilted
from jaxposi.inference.posteriors.bulk.moments import differentiable_sweep, moments_on_shared_nodes
from jaxposi.inference.posteriors.bulk.nodes import is_even
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior
from jaxposi.model.rules import TwoSided
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


def _allowed(like: Array) -> float:
    """An interpolant's share of the promised error in a mean, which is 1e-7 standard errors, or 1e-4."""
    return by_precision(like, 7e-8, 4e-5)


def _rounding(value: Array) -> Array:
    return 30 * jnp.finfo(value.dtype).eps * jnp.abs(value)


def _is_symmetric(row: Row) -> bool:
    return row.rule is None or (isinstance(row.rule, TwoSided) and row.rule.is_interval)


@dataclasses.dataclass(frozen=True)
class MeanAndVariance(Summary):
    """The core's mean has the sign of b taken out, so that a symmetric problem needs half the interpolant."""

    is_known_even: bool = False  # a compiled program cannot tell this from its own arguments

    def in_bulk(self, rows: Row, shared: Prior) -> tuple[Any, Array] | None:
        mirrored = self.is_known_even or is_even(shared, rows.rule)
        return None if self.integrator else moments_on_shared_nodes(self.is_adjusted, mirrored, rows, shared)

    def differentiable_bulk(self, rows: Row, shared: Prior, moves: Prior) -> Callable[[Prior], Any] | None:
        return None if self.integrator else differentiable_sweep(self.is_known_even, rows, shared, moves)

    def _outward(self, row: Row) -> Array:
        return array_module(row.b).where(row.b < 0, -1.0, 1.0) if _is_symmetric(row) else 1

    def values(self, posterior: Tilted, row: Row) -> tuple[Array, Array]:
        whole = posterior.moments()
        return whole.mean * self._outward(row), whole.var

    def finish(self, values: tuple[Array, Array], rows: Row, shared: Prior) -> tuple[Array, Array]:
        xp = array_module(values)
        return values[0] * self._outward(rows) * rows.se, xp.where(values[1] < 0, 0, values[1]) * rows.se**2

    def fold(self, branch: Array, rows: Row, shared: Prior) -> Array:
        return branch | jnp.int32(shared.is_symmetric()) if _is_symmetric(rows) else branch

    def tolerance(self, values: tuple[Array, Array], rows: Row) -> tuple[Array, Array]:
        spread = jnp.sqrt(values[1])
        allowed = _allowed(spread) * jnp.maximum(spread, 1)
        return allowed + _rounding(values[0]), allowed * (2 * spread + allowed)


class Location(Summary):
    """A summary that is a value of β."""

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return values * rows.se

    def tolerance(self, values: Array, rows: Row) -> Array:
        return by_precision(values, 7e-7, 4e-5) + _rounding(values)

    def has_kinks(self, shared: Prior) -> Array:
        return True


class Quantile(Location):
    """`row.at` is the normal score of the level."""

    integrals = 10

    def values(self, posterior: Tilted, row: Row) -> Any:
        xp, scores = array_module(row.b), row.at
        quantile = posterior.quantile(xp.where(xp.isinf(scores), 0, scores))
        first, last = posterior.support()
        at_end = xp.where(xp.isnan(quantile), np.nan, xp.where(scores < 0, first, last))
        return xp.where(xp.isinf(scores), at_end, quantile)

    def has_kinks(self, shared: Prior) -> Array:
        return (shared.family.scales == 0).any() if isinstance(shared.family, NormalMixture) else True


class Interval(Quantile):
    """Both ends at once, from the upper one's score. The program is half as long as two of `Quantile`."""

    integrals = 13

    def values(self, posterior: Tilted, row: Row) -> Any:
        return tuple(super().values(posterior, row._replace(at=array_module(row.b).stack([-row.at, row.at]))))

    def finish(self, values: Any, rows: Row, shared: Prior) -> Any:
        return tuple(end * rows.se for end in values)

    def is_interpolated(self) -> bool:
        return False


class _LogValued(Summary):
    def tolerance(self, values: Any, rows: Row) -> Any:
        return jax.tree.map(lambda value: _allowed(value) + _rounding(value), values)


def _probability(log_probability: Array) -> Array:
    """`exp`, held to one against rounding without losing the derivative."""
    xp = array_module(log_probability)
    probability = xp.exp(log_probability)
    return probability - frozen(xp.maximum(probability - 1, 0))


class Cdf(_LogValued):
    integrals = 2

    def values(self, posterior: Tilted, row: Row) -> Array:
        xp = array_module(row.b)
        if self.is_adjusted:
            # One side of the cut must get past the poles of 1 / P, which panels do best.
            posterior = posterior._replace(integrator=self.integrator or Grid())
        # Multiplying by the inverse, as for the prior's locations, keeps a tie with a point mass exact.
        share = posterior.split(row.at * (1 / row.se))[1]
        return xp.where(xp.isnan(row.at), np.nan, share)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return _probability(values)


class FalseSignRate(_LogValued):
    integrals = 2

    def values(self, posterior: Tilted, row: Row) -> tuple[Array, ...]:
        return posterior.signs()[1:]

    def finish(self, values: tuple[Array, Array], rows: Row, shared: Prior) -> Array:
        return _probability(array_module(values).minimum(*values))


class _Normalised(_LogValued):
    """A closed form divided by the posterior's mass. Only the mass is interpolated."""

    def values(self, posterior: Tilted, row: Row) -> Array:
        return posterior.moments().log_mass

    def to_chart(self, rows: Row) -> tuple[Array, Row]:
        # The argument is no axis, but the interpolant needs one even where nothing else varies.
        b = jnp.broadcast_to(rows.b, jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(rows))))
        return super().to_chart(
            rows._replace(b=b, at=jax.tree.map(lambda at: jnp.zeros((), at.dtype), rows.at))
        )

    def posterior_for(self, log_mass: Array, rows: Row, prior: Prior) -> Tilted:
        xp = array_module(log_mass)
        return self.posterior(rows._replace(b=xp.broadcast_to(rows.b, log_mass.shape)), prior)


class LogDensity(_Normalised):
    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        xp = array_module(values)
        t = xp.broadcast_to(rows.at / rows.se, values.shape)
        log_density = self.posterior_for(values, rows, shared).log_density(t)
        return xp.where(xp.isinf(t), -np.inf, log_density) - values - xp.log(rows.se)


class NullProbability(_Normalised):
    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return _probability(self.posterior_for(values, rows, shared).log_null_mass() - values)

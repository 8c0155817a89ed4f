"""Draws from the truncated joint distribution, by inversion, so that a rare selection costs no more."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.acceptance import RegionMass
from jaxposi.inference.kernel.row_priors import PriorJob, map_with_prior
from jaxposi.inference.kernel.tilted import Tilted, integration_work
from jaxposi.inference.kernel.tilts import Acceptance, RuleTilt, Tilt
from jaxposi.inference.posteriors.posterior import normal_draws
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Between, Rule, as_rule, is_usable
from jaxposi.numerics import normal
from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.precision import Array, array_module, by_precision
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows
from jaxposi.numerics.tail_quantile import truncated_quantile

_STANDARD_NORMAL = NormalMixture([1.0], [1.0])


class _Draw(NamedTuple):
    rule: Rule
    se: Array
    is_upper: Array  # 1 or 0: which tail of the rule z falls in
    score: Array  # a standard normal number, to be carried to the same quantile

    def interval(self) -> tuple[Array, Array]:
        xp = array_module(self.score)
        lower, upper = self.rule.finite_bounds(self.score)
        if self.rule.inside:
            return lower, upper
        far = normal.far_away(lower)
        return xp.where(self.is_upper == 1, upper, -far), xp.where(self.is_upper == 1, far, lower)


@dataclasses.dataclass(frozen=True)
class _Effect(PriorJob):
    """t = β / se from the prior, or for the random kind given that z is selected, in its tail."""

    is_fixed: bool

    branches = 2

    def core(self, rows: _Draw, shared: Prior) -> Array:
        xp = array_module(rows)
        far = xp.full_like(rows.se, normal.far_away(rows.se))
        if self.is_fixed or rows.rule.is_interval:
            tilt: Tilt = Acceptance(-far, far) if self.is_fixed else Acceptance(*rows.interval())
        else:
            tilt = RuleTilt(rows.rule, xp.zeros_like(far), "log_probability")
        return Tilted(shared, tilt, rows.se).quantile(rows.score)

    def work(self, rows: _Draw, shared: Prior) -> int:
        return 10 * integration_work(shared, True, rows.rule)

    def fanout(self, shared: Prior) -> int:
        return 32

    def tolerance(self, values: Array, rows: _Draw) -> Array:
        return by_precision(values, 1e-7, 1e-4) * (jnp.abs(values) + 0.01)

    def has_kinks(self, shared: Any) -> Array:
        return True

    def to_chart(self, rows: _Draw) -> tuple[Array, _Draw]:
        zero = jnp.zeros((), rows.se.dtype)
        return jnp.int32(rows.is_upper), rows._replace(se=jnp.log(rows.se), is_upper=zero)

    def from_chart(self, branch: Array, coordinates: _Draw) -> _Draw:
        return coordinates._replace(se=jnp.exp(coordinates.se), is_upper=branch.astype(coordinates.se.dtype))


class _Tail(RowJob):
    """Picks a tail: by the given log masses of the two, or else by their chances under the effect t."""

    def core(self, rows: tuple[Rule, Array, Any, Array], shared: Any) -> Array:
        rule, score, log_masses, t = rows
        if log_masses is None:
            lower, upper = rule.finite_bounds(t)
            log_masses = normal.log_tail(t - lower), normal.log_tail(upper - t)
        log_odds = log_masses[1] - log_masses[0]
        return (normal.log_tail(score) - normal.log_tail(-score) < log_odds).astype(score.dtype)


class _Estimate(RowJob):
    """(β, b), with z drawn from N(t, 1) cut to its tail."""

    def core(self, rows: tuple[_Draw, Array], shared: Any) -> tuple[Array, Array]:
        xp = array_module(rows)
        draw, t = rows
        (lower, upper), shares = draw.interval(), (normal.tail(-draw.score), normal.tail(draw.score))
        z = t + truncated_quantile(*shares, lower - t, upper - t, True)
        usable = is_usable(draw.se, draw.rule) & ~draw.rule.selects_nothing()
        # Rounding must not carry b / se back across the bound.
        margin = 4 * np.finfo(z.dtype).eps * abs(z)
        z = xp.clip(z, lower + margin, upper - margin)
        return xp.where(usable, t * draw.se, np.nan), xp.where(usable, z * draw.se, np.nan)

    def fanout(self, shared: Any) -> int:
        return 8


class _WeightedEstimate(RowJob):
    """(β, b), with z drawn from N(t, 1) times the rule's weight."""

    def core(self, rows: tuple[_Draw, Array], shared: Any) -> tuple[Array, Array]:
        xp = array_module(rows)
        draw, t = rows
        usable = is_usable(draw.se, draw.rule, t)
        weight = RuleTilt(draw.rule, xp.where(usable, t, 0), "log_weight")
        noise = Tilted(_STANDARD_NORMAL, weight, xp.ones_like(t))
        z = t + noise.quantile(draw.score)
        return xp.where(usable, t * draw.se, np.nan), xp.where(usable, z * draw.se, np.nan)

    def work(self, rows: tuple[_Draw, Array], shared: Any) -> int:
        return 60 * integration_work(_STANDARD_NORMAL, True)

    def fanout(self, shared: Any) -> int:
        return 64


def simulate(
    key: Array, n: int, selection: Any, prior: Prior, se: Any = None, *, kind: str
) -> tuple[Array, Array]:
    """`n` draws of `(β, b)` from the kind's truncated joint distribution. Every b is selected.

    Each of the two arrays has shape `(n, *shape)`, where `shape` is that of the selection and `se`.
    Under `Steps` the draws have no derivative in the cuts.

    Examples:
        >>> import jax, jaxposi as jp
        >>> beta, b = jp.simulate(jax.random.key(0), 100, 12.0, jp.NormalMixture([1], [1]), kind="random")
        >>> bool((abs(b) >= 12).all())
        True
    """
    check_prior(prior, kind, needs_proper="a draw")
    rule, se = as_rule(selection), as_se(se, prior)
    draws = normal_draws(
        key, n, (3, *broadcast_shape(selection=rule, se=se, prior=prior.row_parameters())), (rule, se, prior)
    )
    of_tail, of_effect, of_estimate = draws[:, 0], draws[:, 1], draws[:, 2]
    if kind == "fixed":
        t = map_with_prior(_Effect(True), _Draw(as_rule(0.0), se, 0.0, of_effect), prior)
    elif not rule.is_interval:
        t = map_with_prior(_Effect(False), _Draw(rule, se, 0.0, of_effect), prior)
    if not rule.is_interval:
        return map_rows(_WeightedEstimate(), (_Draw(rule, se, 0.0, of_estimate), t))
    if kind == "fixed":
        is_upper = map_rows(_Tail(), (rule, of_tail, None, t))
    else:
        lower, upper = rule.bounds()
        tails = [Between(-np.inf, lower), Between(upper, np.inf)]
        log_masses = [map_with_prior(RegionMass(), (tail, se), prior) for tail in tails]
        is_upper = map_rows(_Tail(), (rule, of_tail, log_masses, None))
        t = map_with_prior(_Effect(False), _Draw(rule, se, is_upper, of_effect), prior)
    return map_rows(_Estimate(), (_Draw(rule, se, is_upper, of_estimate), t))

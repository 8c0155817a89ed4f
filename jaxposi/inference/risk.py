"""The risk of selecting with a rule and then estimating what was selected."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.frames import data_frame
from jaxposi.inference.tilted import Tilted, integration_cost
from jaxposi.inference.tilts import Acceptance, Likelihood, Unadjusted
from jaxposi.model.priors import Prior, check_prior
from jaxposi.model.rules import Rule, as_rule
from jaxposi.numerics import quadrature
from jaxposi.numerics.jobs import RowJob
from jaxposi.numerics.moments import Moments, common_scale, divide_or_zero, log_total
from jaxposi.numerics.normal import far_away
from jaxposi.numerics.precision import Array, as_array, broadcast_shape, by_precision, is_known_true
from jaxposi.numerics.pytree import Pytree
from jaxposi.numerics.rows import map_rows


class Risk(Pytree):
    """The risk per coefficient, in the square of the prior's units.

    Attributes:
        probability: `Pr(S)`, the chance of being selected.
        selection_error: `E[β² 1(z ∉ S)]`, the loss from setting the rest to zero.
        estimation_error: `E[(β - estimate)²]` under the kind's truncated joint density.
        total: `selection_error + probability * (estimation_error + cost)`.
        false_sign_rate: The chance, under the same density, that b has the wrong sign or β is 0.
    """

    probability: Array
    selection_error: Array
    estimation_error: Array
    total: Array
    false_sign_rate: Array

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each threshold."""
        return data_frame(**vars(self))


class Setting(NamedTuple):
    rule: Rule
    se: Array
    cost: Array


class Loss(NamedTuple):
    prior: Prior
    is_bayes: Array  # 1 or 0: a number, so that both estimators share one compiled program


def acceptance_parts(prior: Prior, lower: Array, upper: Array, se: Array) -> Moments:
    """The prior's moments jointly with z falling below, between and above the bounds (leading axis)."""
    far = jnp.full_like(lower, far_away(lower))
    # An empty interval gets a sliver of width, so that it has a mean and the derivatives are right.
    sliver = lax.stop_gradient(
        jnp.where(lower == upper, 2 * jnp.finfo(lower.dtype).eps * jnp.abs(upper) + 1e-20, 0)
    )
    starts, ends = jnp.stack([-far, lower, upper]), jnp.stack([lower, upper + sliver, far])
    is_void = (ends <= -far) | (starts >= far)
    tilt = Acceptance(jnp.where(is_void, 0, starts), jnp.where(is_void, 1, ends))
    parts = Tilted(prior, tilt, jnp.broadcast_to(se, starts.shape)).moments()
    excess = jnp.where((starts == ends - sliver) & (sliver > 0), lax.stop_gradient(parts.factor), 0)
    return parts._replace(factor=jnp.where(is_void, 0, parts.factor - excess))


def selected_parts(rule: Rule, like: Array) -> Array:
    """Which of the three `acceptance_parts` the rule selects."""
    return (np.array([False, True, False]) == rule.inside).reshape(3, *[1] * like.ndim)


def log_selection_probability(parts: Moments, rule: Rule) -> Array:
    """`log Pr(S)`. Dividing by the sum of the parts normalises a custom prior."""
    chosen = jnp.where(selected_parts(rule, parts.factor[0]), parts.factor, 0)
    return log_total(parts.exponent, chosen) - log_total(parts.exponent, parts.factor)


@dataclasses.dataclass(frozen=True)
class RiskJob(RowJob):
    is_adjusted: bool

    def core(self, rows: Setting, shared: Loss) -> tuple[Array, ...]:
        """On the z scale. The two probabilities are logs, which a table follows far into the tails."""
        usable = jnp.isfinite(rows.se) & (rows.se > 0) & rows.rule.is_valid()
        se, is_empty = jnp.where(usable, rows.se, 1), rows.rule.selects_nothing()
        lower, upper = (jnp.where(usable, bound, 0) for bound in rows.rule.finite_bounds(se))

        parts = acceptance_parts(shared.prior, lower, upper, se)
        masses = common_scale(parts.exponent, parts.factor)[1]
        missed = jnp.where(selected_parts(rows.rule, se), 0, masses * (parts.var + parts.mean**2))
        error, false_sign = self._given_selection(shared, lower, upper, rows.rule.inside, se, is_empty)
        tiny = jnp.finfo(se.dtype).tiny
        values = (
            jnp.where(is_empty, -jnp.inf, log_selection_probability(parts, rows.rule)),
            missed.sum(0) / masses.sum(0),
            error,
            jnp.log(jnp.maximum(false_sign, tiny)),
        )
        return tuple(jnp.where(usable, value, jnp.nan) for value in values)

    def _given_selection(
        self, loss: Loss, lower: Array, upper: Array, inside: bool, se: Array, is_empty: Array
    ) -> tuple[Array, Array]:
        """The mean squared error and the false sign rate, as integrals of posterior summaries over z.

        Two walks cover the selected set. Each starts at a bound, where the integrand changes fastest.
        """
        far, points = far_away(se), by_precision(se, 14, 10)
        if inside:
            meet = jnp.where(lower <= -far, lower, jnp.where(upper >= far, upper, (lower + upper) / 2))
            unbounded = (lower <= -far) & (upper >= far)
            starts = jnp.where(unbounded, 0, jnp.stack([lower, -upper]))
            ends = jnp.where(unbounded, far, lax.stop_gradient(jnp.stack([meet, -meet])))
        else:
            starts, ends = jnp.stack([upper, -lower]), jnp.full((2, len(se)), far, se.dtype)
            everything = (starts <= -far).any(0)
            starts = jnp.where(everything, 0, starts)
        idle = (starts >= ends) | is_empty
        starts, ends = jnp.where(idle, 0, starts), jnp.where(idle, 0, ends)
        direction = jnp.array([[1], [-1]], se.dtype)

        pieces = lax.stop_gradient(
            Tilted(loss.prior, Unadjusted(starts), jnp.broadcast_to(se, starts.shape)).pieces()
        )
        centres, spreads = pieces.loc * direction, jnp.sqrt(1 + pieces.scale**2)
        horizon = (centres + 7 * spreads).max(0)
        steepest = 8 + (jnp.abs(centres - starts) + 3 * pieces.scale * self.is_adjusted).max(0)

        def integrands(x: Array, active: Array) -> tuple[Array, Array]:
            """The log marginal density of z, and the factors that weight it."""
            # A walk that has ended gets an easy posterior, so as not to hold up the others.
            z, *bounds = (
                jnp.where(active, value, 0) for value in jnp.broadcast_arrays(x * direction, lower, upper)
            )
            tilt = (
                Likelihood(z, bounds[0], bounds[1], jnp.broadcast_to(active & inside, z.shape))
                if self.is_adjusted
                else Unadjusted(z)
            )
            posterior = Tilted(loss.prior, tilt, jnp.broadcast_to(se, z.shape))
            whole, (log_wrong,) = posterior.whole_and_log_tails((0.0, z < 0))
            error = whole.var + jnp.where(loss.is_bayes == 1, 0, (whole.mean - z) ** 2)
            wrong = jnp.where(log_wrong == -jnp.inf, 0, jnp.exp(log_wrong))
            return whole.log_mass, jnp.stack([jnp.ones_like(error), error, wrong], 1)

        def add_panel(state: tuple[Array, ...], left: Array, right: Array, forced: Array) -> tuple:
            top, sums, spent = state
            half = (right - left) / 2
            log_density, factors = integrands(quadrature.panel_nodes(left, right, points), half > 0)
            log_density, factors = jnp.where(half > 0, log_density, -jnp.inf), jnp.where(half > 0, factors, 0)
            new_top = jnp.maximum(top, lax.stop_gradient(log_density).max((0, 1)))
            sums = sums * jnp.exp(top - new_top)
            values = jnp.exp(log_density - new_top)[:, None] * factors
            masses, _, _, roughness = quadrature.panel_sums(values)
            # Besides the sums so far, a small share of the peak bounds the whole from below.
            floor = jnp.array([1e-4, 1e-20, 1e-30], se.dtype)[:, None, None] / steepest
            allowed = by_precision(se, 2e-10, 1e-6) * ((sums + masses * half).sum(1, keepdims=True) + floor)
            strain = jnp.nan_to_num(quadrature.analytic_error(roughness, masses) * half / allowed).max(0)
            strain = lax.stop_gradient(jnp.where(forced, 0, strain))
            accepted = strain <= 1
            last = values[-1] * jnp.abs(right)
            spent |= accepted & (right > horizon) & ~(last > allowed / 10).any(0)
            return (new_top, sums + jnp.where(accepted, masses * half, 0), spent), strain

        def next_edge(state: tuple[Array, ...], left: Array) -> Array:
            right = left + quadrature.width_near_pole(left, centres, 1.5 * spreads).min(0)
            right = jnp.minimum(right, left + quadrature.width_near_pole(left, starts, 6 / steepest))
            # The wrong sign changes sides at zero.
            return jnp.where(left < 0, jnp.minimum(right, 0), right)

        start = (
            jnp.full_like(se, -1e30),
            jnp.zeros((3, *starts.shape), se.dtype),
            jnp.zeros(starts.shape, bool),
        )
        (_, sums, _), finished = quadrature.march(
            add_panel, start, starts, ends, next_edge, is_spent=lambda state: state[2]
        )
        mass, error, wrong = jnp.where(finished, sums, jnp.nan).sum(1)
        return divide_or_zero(error, mass), divide_or_zero(wrong, mass)

    def finish(self, values: tuple[Array, ...], rows: Setting, shared: Loss) -> Risk:
        log_probability, missed, error, log_false_sign = values
        square = rows.se**2 if shared.prior.units == "effect" else 1
        probability, false_sign = jnp.exp(log_probability), jnp.exp(log_false_sign)
        probability = jnp.where(log_probability == -jnp.inf, 0, probability)
        false_sign = jnp.where(false_sign < 2 * jnp.finfo(error.dtype).tiny, 0, false_sign)
        cost = jnp.where(rows.cost >= 0, rows.cost, jnp.nan)
        total = missed * square + probability * (error * square + cost)
        return Risk(probability, missed * square, error * square, total, false_sign)

    def accepts(self, shared: Loss) -> Array:
        return shared.prior.is_valid()

    def cost(self, shared: Loss) -> float:
        return 400 * integration_cost(shared.prior, self.is_adjusted) + 10 * integration_cost(
            shared.prior, True
        )

    def fanout(self, shared: Loss) -> int:
        return 512

    def tolerance(self, values: tuple[Array, ...], rows: Setting) -> tuple[Array, ...]:
        allowed, rounding = by_precision(values[0], 1e-8, 3e-5), 30 * jnp.finfo(values[0].dtype).eps
        of_logs = [allowed + rounding * jnp.abs(value) for value in (values[0], values[3])]
        return of_logs[0], allowed * values[1], allowed * values[2], 10 * of_logs[1]

    def to_chart(self, rows: Setting) -> tuple[Array, Setting]:
        return 0, Setting(rows.rule, jnp.log(rows.se), jnp.zeros((), rows.cost.dtype))

    def from_chart(self, branch: Array, coordinates: Setting) -> Setting:
        return coordinates._replace(se=jnp.exp(coordinates.se))


def as_loss(prior: Prior, kind: str, estimator: str) -> Loss:
    check_prior(prior, kind, needs_proper="the risk")
    if not isinstance(estimator, str) or estimator not in ("bayes", "mle"):
        raise ValueError(f"estimator must be 'bayes' or 'mle', not {estimator!r}")
    return Loss(prior, np.float64(estimator == "bayes"))


def as_cost(cost: Any) -> Array:
    cost = as_array(cost, "cost")
    if is_known_true(~((cost >= 0) & (cost < np.inf))):
        raise ValueError("cost must be finite and not negative")
    return cost


def risk(
    selection: Any, prior: Prior, se: Any = 1.0, *, kind: str, estimator: str = "bayes", cost: Any = 0.0
) -> Risk:
    """The risk of setting unselected effects to zero and estimating the rest.

    It is differentiable in the selection, `se`, `cost` and the prior, and its derivative does count
    the effects that cross the threshold. An infinite risk is NaN. Where nothing is selected, the
    estimation error and the false sign rate are 0.

    With `kind="fixed"` the total adds errors taken under two different measures. It can fall below
    the Bayes risk, and must not be compared with the random kind's.

    Args:
        selection: Two-sided thresholds on |z|, or a rule. It broadcasts with `se` and `cost`.
        prior: Any proper prior.
        se: The standard error.
        kind: `"fixed"` or `"random"`, as in `posterior`.
        estimator: `"bayes"` for the adjusted posterior mean, or `"mle"` for b itself.
        cost: The price of each selected coefficient, in the square of the prior's units.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> jp.risk([0.5, 2.0], prior, kind="fixed").total.round(4)
        array([0.169 , 0.1538])
    """
    loss, setting = (
        as_loss(prior, kind, estimator),
        Setting(as_rule(selection), as_array(se, "se"), as_cost(cost)),
    )
    broadcast_shape(selection=setting.rule, se=setting.se, cost=setting.cost)
    return map_rows(RiskJob(kind == "fixed"), setting, loss)

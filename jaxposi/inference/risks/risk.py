"""The risk of selecting with a rule and then estimating what was selected."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxposi.inference.frames import data_frame
from jaxposi.inference.kernel.acceptance import (
    acceptance_parts,
    log_region_mass,
    log_selection_probability,
    selected_parts,
)
from jaxposi.inference.kernel.tilted import integration_cost
from jaxposi.inference.risks.selected_errors import Loss, errors_given_selection
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Rule, as_interval_rule
from jaxposi.numerics.moments import common_scale
from jaxposi.numerics.precision import Array, as_array, broadcast_shape, by_precision, is_known_true
from jaxposi.numerics.pytree import Pytree
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows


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


def false_sign_rate(log_rate: Array) -> Array:
    """The log is held above that of the smallest float, which stands for zero."""
    rate = jnp.exp(log_rate)
    return jnp.where(rate < 4 * jnp.finfo(rate.dtype).tiny, 0, rate)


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
        error, false_sign = errors_given_selection(
            shared, self.is_adjusted, lower, upper, rows.rule.inside, se, is_empty
        )
        log_probability = log_error_probability = log_selection_probability(parts, rows.rule)
        if (cautious := shared.prior.for_error_rates()) is not shared.prior:
            log_error_probability = log_region_mass(cautious, lower, upper, rows.rule.inside, se)
            false_sign = errors_given_selection(
                shared._replace(prior=cautious),
                self.is_adjusted,
                lower,
                upper,
                rows.rule.inside,
                se,
                is_empty,
            )[1]
        tiny = jnp.finfo(se.dtype).tiny
        values = (
            jnp.where(is_empty, -jnp.inf, log_probability),
            missed.sum(0) / masses.sum(0),
            error,
            jnp.log(jnp.maximum(false_sign, tiny)),
            jnp.where(is_empty, -jnp.inf, log_error_probability),
        )
        return tuple(jnp.where(usable, value, jnp.nan) for value in values)

    def finish(self, values: tuple[Array, ...], rows: Setting, shared: Loss) -> Risk:
        log_probability, missed, error, log_false_sign, _ = values
        square = rows.se**2 if shared.prior.units == "effect" else 1
        probability = jnp.where(log_probability == -jnp.inf, 0, jnp.exp(log_probability))
        cost = jnp.where(rows.cost >= 0, rows.cost, jnp.nan)
        total = missed * square + probability * (error * square + cost)
        return Risk(probability, missed * square, error * square, total, false_sign_rate(log_false_sign))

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
        return of_logs[0], allowed * values[1], allowed * values[2], 10 * of_logs[1], of_logs[0]

    def to_chart(self, rows: Setting) -> tuple[Array, Setting]:
        return 0, Setting(rows.rule, jnp.log(rows.se), jnp.zeros((), rows.cost.dtype))

    def from_chart(self, branch: Array, coordinates: Setting) -> Setting:
        return coordinates._replace(se=jnp.exp(coordinates.se))


def as_loss(prior: Prior, kind: str, estimator: str) -> Loss:
    check_prior(prior, kind, needs_proper="the risk")
    if not isinstance(estimator, str) or estimator not in ("bayes", "mle"):
        raise ValueError(f"estimator must be 'bayes' or 'mle', not {estimator!r}")
    if any(map(np.ndim, prior.row_parameters())):
        raise ValueError("prior must have one loc and one scale here; use jax.vmap for many")
    return Loss(prior, np.float64(estimator == "bayes"))


def as_cost(cost: Any) -> Array:
    cost = as_array(cost, "cost")
    if is_known_true(~((cost >= 0) & (cost < np.inf))):
        raise ValueError("cost must be finite and not negative")
    return cost


def risk(
    selection: Any, prior: Prior, se: Any = None, *, kind: str, estimator: str = "bayes", cost: Any = 0.0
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
        Setting(as_interval_rule(selection), as_se(se, prior), as_cost(cost)),
    )
    broadcast_shape(selection=setting.rule, se=setting.se, cost=setting.cost)
    return map_rows(RiskJob(kind == "fixed"), setting, loss)

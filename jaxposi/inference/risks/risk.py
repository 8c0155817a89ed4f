"""The risk of selecting with a rule and then estimating what was selected."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.frames import data_frame
from jaxposi.inference.risks.by_row import Setting
from jaxposi.inference.risks.evaluation import MOST_ON_EVERY_DEVICE, risk_terms
from jaxposi.inference.risks.terms import Terms, unfloored_exp
from jaxposi.model.losses import Gain, Loss, SquaredError
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Above, Below, Rule, as_rule, is_usable
from jaxposi.numerics.arguments import as_array, broadcast_shape, is_known_true
from jaxposi.numerics.batches import on_every_device
from jaxposi.numerics.precision import (
    Array,
    array_module,
    standard_promotion,
    suits_numpy,
    to_working,
    uses_jax,
    via_numpy,
    working_dtype,
)
from jaxposi.numerics.pytree import Pytree
from jaxposi.numerics.rows.sharding import find_layout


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
        """A pandas data frame with a row for each threshold. A risk that left a `jit` lacks their values."""
        rule = vars(self).get("_rule")
        return data_frame(**(rule.columns() if rule else {}), **self._shown())


def loss_unit(prior: Prior, se: Array, loss: Loss) -> Array:
    """What a loss of 1 on the z scale is in the prior's units."""
    xp = array_module(se)
    return (
        xp.where(is_usable(se), se, 1) ** loss.degree
        if prior.units == "effect" or loss.is_always_on_effects
        else xp.ones_like(se)
    )


def assemble(terms: Terms, unit: Array, cost: Array) -> Risk:
    xp = array_module((terms, unit, cost))
    *rows, unit, cost = xp.broadcast_arrays(*terms, unit, xp.where(cost >= 0, cost, np.nan))
    terms = Terms(*rows)

    def times(first: Array, second: Array) -> Array:
        """A product through which a bad row adds nothing to a gradient."""
        if xp is np:
            return first * second
        is_bad = xp.isnan(first) | xp.isnan(second)
        return xp.where(is_bad, np.nan, xp.where(is_bad, 0, first) * xp.where(is_bad, 0, second))

    probability, false_sign_rate = unfloored_exp(terms.log_probability), unfloored_exp(terms.log_false_sign)
    dropped, selected = times(terms.if_dropped, unit), times(terms.if_selected, unit)
    fields = probability, dropped, selected, dropped + times(probability, selected + cost), false_sign_rate
    return Risk(*(xp.asarray(field)[()] for field in fields))


_assemble_compiled = jax.jit(assemble)


def as_loss(prior: Prior, kind: str, estimator: str, loss: str, side: str) -> Loss:
    check_prior(prior, kind, needs_proper="the risk")
    if not isinstance(estimator, str) or estimator not in ("bayes", "mle"):
        raise ValueError(f"estimator must be 'bayes' or 'mle', not {estimator!r}")
    if not isinstance(loss, str) or loss not in ("squared", "gain"):
        raise ValueError(f"loss must be 'squared' or 'gain', not {loss!r}")
    if loss == "gain":
        return Gain(np.array({"above": 1, "below": -1, "both": 0}[side], float))
    return SquaredError(np.array(estimator == "mle", float))


def _side(rule: Rule) -> str:
    return {Above: "above", Below: "below"}.get(type(rule), getattr(rule, "side", "both"))


def as_cost(cost: Any) -> Array:
    cost = as_array(cost, "cost")
    if is_known_true(~((cost >= 0) & (cost < np.inf))):
        raise ValueError("cost must be finite and not negative")
    return cost


@standard_promotion()
def risk(
    selection: Any,
    prior: Prior,
    se: Any = None,
    *,
    kind: str,
    estimator: str = "bayes",
    cost: Any = 0.0,
    loss: str = "squared",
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
        loss: `"squared"`, or `"gain"` for `total = -E[(β - cost) 1(selected)]`, with -β for β under `Below`
            and sign(z) β under a two-sided rule. That total and `cost` are in the units of β, whatever the
            prior's. The selection error is then 0, and the estimation error minus the mean selected effect.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> jp.risk([0.5, 2.0], prior, kind="fixed").total.round(4)
        array([0.169 , 0.1538])
    """
    rule = as_rule(selection)
    chosen, se, cost = as_loss(prior, kind, estimator, loss, _side(rule)), as_se(se, prior), as_cost(cost)
    shape = broadcast_shape(selection=rule, se=se, cost=cost, prior=prior.row_parameters())
    inputs = Setting(rule, se, chosen), cost, prior.without_draws()

    def run(setting: Setting, cost: Array, prior: Prior) -> Risk:
        if not uses_jax(setting):
            setting, cost = setting._replace(se=np.asarray(setting.se, float)), np.asarray(cost, float)
        terms, unit = risk_terms(kind == "fixed", setting, prior), loss_unit(prior, setting.se, setting.loss)
        return (_assemble_compiled if uses_jax(terms) else assemble)(terms, unit, cost)

    if not uses_jax(inputs):
        return run(*inputs)._replace(_rule=rule)
    if suits_numpy(inputs):
        return via_numpy(run, *inputs)._replace(_rule=rule)
    dtype = working_dtype(inputs)
    inputs = to_working((Setting(rule, jnp.asarray(se, dtype), chosen), *inputs[1:]), dtype)
    is_small = math.prod(shape) <= MOST_ON_EVERY_DEVICE and find_layout(inputs[:2]) is None
    return (on_every_device(run, *inputs) if is_small else run(*inputs))._replace(_rule=rule)

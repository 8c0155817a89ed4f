"""Finds the threshold with the least risk.

A scan of the whole range picks the best basin, so the minimum is global. The risk there is held
as a Chebyshev polynomial, and an optax optimiser descends it by autodiff. A step therefore costs
microseconds, whichever optimiser takes it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.frames import data_frame
from jaxposi.inference.risks.risk import Risk, as_cost, as_loss, false_sign_rate
from jaxposi.inference.risks.risk_curve import RULES, Curve, Panel, Problem, best_panel, stand_ins, strictness
from jaxposi.inference.risks.selected_errors import Loss
from jaxposi.model.priors import Prior, as_se
from jaxposi.numerics.chebyshev import interpolate
from jaxposi.numerics.descent import descend
from jaxposi.numerics.precision import Array, as_array, by_precision, call_in_precision, is_known_true
from jaxposi.numerics.pytree import Pytree
from jaxposi.numerics.roots import find_root, with_slope


class Tuning(Pytree):
    """The result of `tune`.

    Attributes:
        threshold: The best threshold on the z scale, to pass as a number, to `Above` or to `Below`.
            It is 0 or infinite when the best is to select everything or nothing.
        risk: The risk there. Over many standard errors, the probability, the selection error and the
            total are means, and the other two are pooled by selection probability.
        converged: Whether the optimiser reached the minimum.
        feasible: False when no threshold keeps to `max_false_sign_rate`, so that nothing is selected.
    """

    threshold: Array
    risk: Risk
    converged: Array
    feasible: Array

    def to_frame(self) -> Any:
        """A pandas data frame with the threshold, its risk and the two flags."""
        return data_frame(
            threshold=self.threshold, **vars(self.risk), converged=self.converged, feasible=self.feasible
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _search(
    is_adjusted: bool, side: str, loss: Loss, se: tuple, cost: Array, limit: Array
) -> tuple[Panel, Array]:
    log_limit = jnp.where(limit == 1, jnp.inf, jnp.log(jnp.maximum(limit, 4 * jnp.finfo(limit.dtype).tiny)))
    cost = jnp.where((limit >= 0) & (limit <= 1), cost, jnp.nan)
    return best_panel(is_adjusted, side, Problem(loss, se[0], se[1], cost, log_limit)), log_limit


def _allowed_range(panel: Panel, log_limit: Array) -> tuple[Array, Array, Array]:
    """The best grid point, and the ends of the stretch around it that keeps to the limit."""
    x, totals = lax.stop_gradient(panel.candidates(log_limit))
    start, barred = x[totals.argmin()], jnp.isinf(totals)
    outward = jnp.array([-1, 1], x.dtype)
    # Measured outward from the start, the excess rises through zero on either side.
    distances = outward[:, None] * (x - start)
    blocked = jnp.where(barred & (distances > 0), distances, jnp.inf).min(1)
    is_blocked = jnp.isfinite(blocked) & ~barred.all()
    log_limit = jnp.where(is_blocked.any(), log_limit, 0)

    def excess(distance: Array) -> Array:
        over = interpolate(panel.curve.log_false_sign, start + outward * distance) - log_limit
        return jnp.where(is_blocked, over, distance)

    reach = jnp.where(is_blocked, blocked, 0)
    ends = jnp.where(
        is_blocked, start + outward * find_root(with_slope(excess), reach, 0.1, 0, reach), outward
    )
    return start, ends[0], ends[1]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _finish(side: str, optimizer: Any, panel: Panel, log_limit: Array) -> Tuning:
    start, lower, upper = _allowed_range(panel, log_limit)
    totals = panel.curve.total - panel.curve.total[0]
    objective = functools.partial(interpolate, lax.stop_gradient(totals))
    x, converged = descend(objective, start, *lax.stop_gradient((lower, upper)), optimizer)

    # Newton steps polish the optimiser's point, and give it the derivatives of the true minimum.
    slope_and_bend = with_slope(lambda x: with_slope(functools.partial(interpolate, totals))(x)[1])

    def polish(_: Array, x: Array) -> Array:
        slope, bend = slope_and_bend(x)
        step = jnp.where(bend > 0, slope / jnp.where(bend > 0, bend, 1), 1e-3 * jnp.sign(slope))
        x = x - jnp.where(converged, step, step - lax.stop_gradient(step))
        return jnp.where(x <= lower, lower, jnp.where(x >= upper, upper, x))

    x = lax.fori_loop(0, 3, polish, x)
    inner = Curve(*interpolate(jnp.stack(panel.curve, 1), x))

    # The choices are to select all, to select none, and the inner point. A near tie goes to a limit.
    options = Curve(*(jnp.append(limits, value) for limits, value in zip(panel.limits, inner, strict=True)))
    allowed = jnp.stack(
        [options.log_false_sign[0] <= log_limit, True, jnp.isfinite(panel.candidates(log_limit)[1]).any()]
    )
    scores = options.total * np.array([1, 1, 1 + by_precision(x, 2e-9, 5e-6)], x.dtype)
    choice = jnp.where(allowed & ~jnp.isnan(scores), scores, jnp.inf).argmin()
    feasible = allowed[0] | allowed[2]
    choice = jnp.where(feasible, choice, 1)
    cuts = jnp.stack([0 if side == "both" else -np.inf, np.inf, strictness(panel.place(x))]).astype(x.dtype)

    failed = jnp.isnan(panel.curve.total).any()
    chosen = Curve(*(jnp.where(failed, jnp.nan, field[choice]) for field in options))
    risk = Risk(
        jnp.exp(chosen.log_probability),
        chosen.selection_error,
        chosen.estimation_error,
        chosen.total,
        false_sign_rate(chosen.log_false_sign),
    )
    threshold = jnp.where(failed, jnp.nan, cuts[choice])
    return Tuning(
        -threshold if side == "below" else threshold,
        risk,
        ~failed & (converged | (choice < 2)),
        feasible & ~failed,
    )


def tune(
    prior: Prior,
    se: Any = None,
    *,
    kind: str,
    estimator: str = "bayes",
    cost: Any = 0.0,
    side: str = "both",
    max_false_sign_rate: Any = None,
    optimizer: Any = None,
) -> Tuning:
    """The threshold with the least total `risk`.

    The result is differentiable in the prior, `se`, `cost` and the limit, and can be vmapped. With
    the random kind, the Bayes estimator and no cost, the total only grows with the threshold, so
    the optimum is 0: state a `cost` or a `max_false_sign_rate`.

    Args:
        prior: Any proper prior.
        se: One standard error, or many, whose mean risk is then minimised. Bad ones are left out.
        kind: `"fixed"` or `"random"`, as in `posterior`.
        estimator: `"bayes"` or `"mle"`, as in `risk`.
        cost: The price of each selected coefficient, in the square of the prior's units.
        side: `"both"` for `|z| ≥ threshold`, `"above"` for `z ≥ threshold`, or `"below"` for
            `z ≤ threshold`. A one-sided optimum may have either sign.
        max_false_sign_rate: Consider only thresholds whose false sign rate is at most this.
        optimizer: Any optax optimiser. It sees the risk scaled to unit curvature.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> round(float(jp.tune(prior, kind="random", cost=1.0).threshold), 4)
        2.6815
    """
    loss, se, cost = as_loss(prior, kind, estimator), as_se(se, prior), as_cost(cost)
    limit = as_array(1.0 if max_false_sign_rate is None else max_false_sign_rate, "max_false_sign_rate")
    if not isinstance(side, str) or side not in RULES:
        raise ValueError(f"side must be 'both', 'above' or 'below', not {side!r}")
    for name, value in (("cost", cost), ("max_false_sign_rate", limit)):
        if value.ndim:
            raise ValueError(f"{name} must be one number; use jax.vmap to tune for many")
    if is_known_true(~((limit >= 0) & (limit <= 1))):
        raise ValueError("max_false_sign_rate must lie between 0 and 1")
    if is_known_true(~((se > 0) & (se < np.inf)).any()):
        raise ValueError("se must hold at least one finite, positive standard error")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser such as optax.adam(0.1), not {optimizer!r}")

    def run(loss: Loss, se: Array, cost: Array, limit: Array) -> Tuning:
        return _finish(side, optimizer, *_search(kind == "fixed", side, loss, stand_ins(se), cost, limit))

    return call_in_precision(run, loss, se, cost, limit)

"""Finds the threshold with the least risk.

A sweep of the whole range picks the best basins, so the minimum is global. A sweep of each holds
the risk there as a polynomial, to rounding, and an optax optimiser descends that by autodiff. A step
therefore costs microseconds, whichever optimiser takes it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.frames import data_frame
from jaxposi.inference.risks.risk import Risk, as_cost, as_loss
from jaxposi.inference.risks.risk_curve import (
    RULES,
    Basins,
    Curve,
    Problem,
    find_basins,
    least_gain,
    representative_errors,
)
from jaxposi.inference.risks.terms import floored_log, unfloored_exp
from jaxposi.model.priors import Prior, as_se
from jaxposi.numerics import chebyshev
from jaxposi.numerics.batches import on_every_device
from jaxposi.numerics.descent import descend
from jaxposi.numerics.moments import zero_with_slope
from jaxposi.numerics.precision import (
    Array,
    array_module,
    as_array,
    call_in_precision,
    constant,
    is_known_true,
    product,
    standard_promotion,
    to_working,
    uses_jax,
    working_dtype,
)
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


def _candidates(series: Curve, log_limit: Array) -> tuple[Array, Array]:
    """A fine grid on [-1, 1], and a safe estimate of each basin's total there: infinite where not allowed."""
    count, steps = series.total.shape[1], 8
    x = chebyshev.nodes(steps * (count - 1) + 1)
    basis = constant(np.polynomial.chebyshev.chebvander(x, count - 1).T, series.total)
    doubt = jnp.where(np.arange(len(x))[None] % steps == 0, 0, chebyshev.error_of(series.total)[:, None])
    total = product(series.total, basis) + doubt
    allowed = (product(series.log_false_sign, basis) <= log_limit) & ~jnp.isnan(total)
    return constant(x, total), jnp.where(allowed, total, jnp.inf)


def _allowed_range(x: Array, totals: Array, log_false_sign: Array, log_limit: Array) -> tuple[Array, ...]:
    """The best grid point, and the ends of the stretch around it that keeps to the limit."""
    start, barred = x[totals.argmin()], jnp.isinf(totals)
    outward = jnp.array([-1, 1], x.dtype)
    # Measured outward from the start, the excess rises through zero on either side.
    distances = outward[:, None] * (x - start)[None]
    blocked = jnp.where(barred[None] & (distances > 0), distances, jnp.inf).min(1)
    is_blocked = jnp.isfinite(blocked) & ~barred.all()
    log_limit = jnp.where(is_blocked.any(), log_limit, 0)

    def excess(distance: Array) -> Array:
        over = chebyshev.evaluate(log_false_sign, start + outward * distance) - log_limit
        return jnp.where(is_blocked, over, distance)

    reach = jnp.where(is_blocked, blocked, 0)
    ends = jnp.where(
        is_blocked, start + outward * find_root(with_slope(excess), reach, 0.1, 0, reach), outward
    )
    return start, ends[0], ends[1]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _finish(side: str, is_limited: bool, optimizer: Any, basins: Basins, log_limit: Array) -> Tuning:
    every = chebyshev.series_through(jnp.stack(basins.curve))
    grid, totals = _candidates(Curve(*lax.stop_gradient(every)), lax.stop_gradient(log_limit))
    best = totals.min(1).argmin()
    series, cuts = Curve(*every[:, best]), lax.stop_gradient(basins.cuts[best])
    start, lower, upper = grid[totals[best].argmin()], grid[0], grid[-1]
    if is_limited:
        start, lower, upper = _allowed_range(grid, totals[best], series.log_false_sign, log_limit)
    # The constant term would drown the changes that a line search looks at.
    objective = functools.partial(chebyshev.evaluate, series.total.at[0].set(0))
    x, converged = descend(
        functools.partial(chebyshev.evaluate, lax.stop_gradient(series.total).at[0].set(0)),
        *lax.stop_gradient((start, lower, upper)),
        optimizer,
    )
    # The point stays where the optimiser left it, and takes the derivatives of the true minimum.
    slope, bend = with_slope(lambda x: with_slope(objective)(x)[1])(x)
    moving = x - zero_with_slope(slope) / lax.stop_gradient(jnp.where(bend > 0, bend, jnp.inf))
    x = jnp.where(x <= lower, lower, jnp.where(x >= upper, upper, moving))
    inner = Curve(*chebyshev.evaluate(every[:, best].T, x))

    # The choices are to select all, to select none, and the inner point. A near tie goes to a limit.
    options = Curve(*(jnp.append(limits, value) for limits, value in zip(basins.limits, inner, strict=True)))
    allowed = jnp.stack([options.log_false_sign[0] <= log_limit, True, jnp.isfinite(totals).any()])
    scores = options.total.at[2].add(least_gain(x) * jnp.abs(inner.total))
    choice = jnp.where(allowed & ~jnp.isnan(scores), scores, jnp.inf).argmin()
    feasible = allowed[0] | allowed[2]
    choice = jnp.where(feasible, choice, 1)
    place = (cuts[0] * (1 - x) + cuts[-1] * (1 + x)) / 2
    cuts = jnp.stack([0 if side == "both" else -np.inf, np.inf, place]).astype(x.dtype)

    failed = jnp.isnan(basins.curve.total[best]).any()
    chosen = Curve(*(jnp.where(failed, jnp.nan, field[choice]) for field in options))
    risk = Risk(
        jnp.where(choice == 1, 0 * chosen.total, unfloored_exp(chosen.log_probability)),
        chosen.selection_error,
        chosen.estimation_error,
        chosen.total,
        unfloored_exp(chosen.log_false_sign),
    )
    threshold = jnp.where(failed, jnp.nan, cuts[choice])
    return Tuning(
        -threshold if side == "below" else threshold,
        risk,
        ~failed & (converged | (choice < 2)),
        feasible & ~failed,
    )


@standard_promotion()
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
    loss: str = "squared",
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
        loss: `"squared"` or `"gain"`, as in `risk`. The second finds the threshold that earns most.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> round(float(jp.tune(prior, kind="random", cost=1.0).threshold), 4)
        2.6815
    """
    limit = as_array(1.0 if max_false_sign_rate is None else max_false_sign_rate, "max_false_sign_rate")
    if not isinstance(side, str) or side not in RULES:
        raise ValueError(f"side must be 'both', 'above' or 'below', not {side!r}")
    chosen, se, cost = as_loss(prior, kind, estimator, loss, side), as_se(se, prior), as_cost(cost)
    for name, value in (("cost", cost), ("max_false_sign_rate", limit)):
        if value.ndim:
            raise ValueError(f"{name} must be one number; use jax.vmap to tune for many")
    if is_known_true(~((limit >= 0) & (limit <= 1))):
        raise ValueError("max_false_sign_rate must lie between 0 and 1")
    if is_known_true(~((se > 0) & (se < np.inf)).any()):
        raise ValueError("se must hold at least one finite, positive standard error")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser such as optax.adam(0.1), not {optimizer!r}")
    if any(map(np.ndim, prior.row_parameters())):
        raise ValueError("prior must have one loc and one scale; use jax.vmap to tune for many")

    inputs = chosen, prior.without_draws(), se, cost, limit
    chosen, prior, se, cost, limit = to_working(
        inputs, working_dtype(inputs) if uses_jax(inputs) else np.dtype(float)
    )
    xp = array_module(limit)
    log_limit = xp.where(limit == 1, np.inf, floored_log(xp.maximum(limit, 4 * np.finfo(limit.dtype).tiny)))
    cost = array_module((cost, limit)).where((limit >= 0) & (limit <= 1), cost, np.nan)
    problem = Problem(chosen, prior, *representative_errors(se), cost, log_limit)
    finish = functools.partial(_finish, side, max_false_sign_rate is not None, optimizer)

    def solve(problem: Problem) -> Tuning:
        return call_in_precision(finish, find_basins(kind == "fixed", side, problem), problem.log_limit)

    return on_every_device(solve, problem)

"""Finds the threshold with the least risk.

A sweep of the whole range holds the risk as polynomials, so the minimum is global. Where they are too
rough, later sweeps close in on the best basins. An optimiser descends the best polynomial, so a step costs
microseconds, whichever optimiser takes it.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.frames import data_frame
from jaxposi.inference.risks.risk import Risk, as_cost, as_loss
from jaxposi.inference.risks.risk_curve import (
    FINER,
    Basins,
    Curve,
    Problem,
    curve_at,
    find_basins,
    least_gain,
    representative_errors,
)
from jaxposi.inference.risks.terms import floored_log
from jaxposi.model.priors import Prior, as_se
from jaxposi.model.rules import is_usable
from jaxposi.numerics import chebyshev
from jaxposi.numerics.arguments import as_array, is_known_true
from jaxposi.numerics.batches import on_every_device
from jaxposi.numerics.descent import descend
from jaxposi.numerics.moments import zero_with_slope
from jaxposi.numerics.precision import (
    Array,
    array_module,
    call_in_precision,
    constant,
    frozen,
    standard_promotion,
    suits_numpy,
    to_working,
    uses_jax,
    via_numpy,
    working_dtype,
)
from jaxposi.numerics.pytree import Pytree
from jaxposi.numerics.roots import find_root
from jaxposi.numerics.threads import numpy_as_engine

_LOG_NEVER = math.log(1e-15)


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
    total, log_false_sign = (
        chebyshev.on_finer_nodes(x, FINER) for x in (series.total, series.log_false_sign)
    )
    xp, is_new = array_module(series), np.arange(total.shape[1])[None] % FINER > 0
    total = total + xp.where(is_new, chebyshev.error_of(series.total)[:, None], 0)
    allowed = (log_false_sign <= log_limit) & (total == total)
    return constant(chebyshev.nodes(total.shape[1]), total), xp.where(allowed, total, np.inf)


def _allowed_range(x: Array, totals: Array, log_false_sign: Array, log_limit: Array) -> tuple[Array, ...]:
    """The best grid point, and the ends of the stretch around it that keeps to the limit."""
    xp, start, barred = array_module(totals), x[totals.argmin()], totals == np.inf
    outward, slopes = constant(np.array([-1, 1]), x), chebyshev.derivative(log_false_sign)
    # Measured outward from the start, the excess rises through zero on either side.
    distances = outward[:, None] * (x - start)[None]
    blocked = xp.where(barred[None] & (distances > 0), distances, np.inf).min(1)
    is_blocked = (blocked < np.inf) & ~barred.all()
    log_limit = xp.where(is_blocked.any(), log_limit, 0)

    def excess(distance: Array) -> tuple[Array, Array]:
        over, slope = (
            chebyshev.evaluate(each, start + outward * distance) for each in (log_false_sign, slopes)
        )
        return xp.where(is_blocked, over - log_limit, distance), xp.where(is_blocked, outward * slope, 1)

    reach = xp.where(is_blocked, blocked, 0)
    ends = xp.where(is_blocked, start + outward * find_root(excess, reach, 0.1, 0, reach), outward)
    return start, ends[0], ends[1]


def _minimise(
    is_limited: bool, optimizer: Any, series: Curve, grid: Array, totals: Array, log_limit: Array
) -> tuple[Array, Array]:
    """The best allowed point of one basin, in [-1, 1], and whether the optimiser reached it."""
    start, lower, upper = grid[totals.argmin()], grid[0], grid[-1]
    if is_limited:
        start, lower, upper = _allowed_range(grid, totals, series.log_false_sign, log_limit)
    x, converged = descend(frozen(series.total), start, frozen(lower), frozen(upper), optimizer)
    if uses_jax(x):
        # The point stays where the optimiser left it, and takes the derivatives of the true minimum.
        slope, bend = jax.value_and_grad(jax.grad(chebyshev.evaluate, 1), 1)(series.total, x)
        moving = x - zero_with_slope(slope) / frozen(jnp.where(bend > 0, bend, np.inf))
        x = jnp.where(x <= lower, lower, jnp.where(x >= upper, upper, moving))
    return x, converged


def _finish(side: str, is_limited: bool, optimizer: Any, basins: Basins, log_limit: Array) -> Tuning:
    xp = array_module(basins)
    every = chebyshev.series_through(xp.stack(basins.curve))
    grid, totals = _candidates(Curve(*frozen(every)), frozen(log_limit))
    best = totals.min(1).argmin()
    x, converged = _minimise(is_limited, optimizer, Curve(*every[:, best]), grid, totals[best], log_limit)
    inner, cuts = chebyshev.evaluate(every[:, best].T, x), frozen(basins.cuts[best])

    # The choices are to select all, to select none, and the inner point. A near tie goes to a limit.
    options = xp.concatenate([xp.stack(basins.limits), inner[:, None]], axis=1)
    total, log_false_sign = Curve(*options).total, basins.limits.log_false_sign[0]
    allowed = xp.stack([log_false_sign <= log_limit, True, (totals < np.inf).any()])
    scores = total + constant(np.array([0, 0, least_gain(x)]), x) * abs(total)
    # Any gain beats none, but not one that takes more rows than any table has.
    scores = xp.where(xp.stack([False, False, Curve(*inner).log_probability < _LOG_NEVER]), np.inf, scores)
    feasible = allowed[0] | allowed[2]
    choice = xp.where(feasible, xp.where(allowed & (scores == scores), scores, np.inf).argmin(), 1)
    place = (cuts[0] * (1 - x) + cuts[-1] * (1 + x)) / 2
    cut = xp.append(constant(np.array([0 if side == "both" else -np.inf, np.inf]), x), place)[choice]

    failed = xp.isnan(basins.curve.total[best]).any()
    return Tuning(
        xp.where(failed, np.nan, -cut if side == "below" else cut)[()],
        Curve(*xp.where(failed, np.nan, options[:, choice])).as_risk(),
        ~failed & (converged | (choice < 2)),
        feasible & ~failed,
    )


_compiled_finish = jax.jit(_finish, static_argnums=(0, 1, 2))


def _tune(is_adjusted: bool, options: tuple[str, bool, Any], *inputs: Any) -> Tuning:
    """`options` are those of `_finish`."""
    (side, _, optimizer), dtype = options, working_dtype(inputs) if uses_jax(inputs) else np.dtype(float)
    loss, prior, se, cost, limit = to_working(inputs, dtype)
    xp = array_module(limit)
    log_limit = xp.where(limit == 1, np.inf, floored_log(xp.maximum(limit, 4 * np.finfo(limit.dtype).tiny)))
    cost = array_module((cost, limit)).where((limit >= 0) & (limit <= 1), cost, np.nan)

    @numpy_as_engine()
    def solve(problem: Problem) -> Tuning:
        basins = find_basins(is_adjusted, side, problem)
        if uses_jax(basins) or optimizer is not None:
            return call_in_precision(functools.partial(_compiled_finish, *options), basins, problem.log_limit)
        return _finish(*options, basins, problem.log_limit)

    return on_every_device(solve, Problem(loss, prior, *representative_errors(se), cost, log_limit))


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
        optimizer: Any optax optimiser, in place of plain descent. It sees the risk scaled to unit curvature.
        loss: `"squared"` or `"gain"`, as in `risk`. The second finds the threshold that earns most.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> round(float(jp.tune(prior, kind="random", cost=1.0).threshold), 4)
        2.6815
    """
    limit = as_array(1.0 if max_false_sign_rate is None else max_false_sign_rate, "max_false_sign_rate")
    if not isinstance(side, str) or side not in ("both", "above", "below"):
        raise ValueError(f"side must be 'both', 'above' or 'below', not {side!r}")
    chosen, se, cost = as_loss(prior, kind, estimator, loss, side), as_se(se, prior), as_cost(cost)
    for name, value in (("cost", cost), ("max_false_sign_rate", limit)):
        if value.ndim:
            raise ValueError(f"{name} must be one number; use jax.vmap to tune for many")
    if is_known_true(~((limit >= 0) & (limit <= 1))):
        raise ValueError("max_false_sign_rate must lie between 0 and 1")
    if is_known_true(~is_usable(se).any()):
        raise ValueError("se must hold at least one finite, positive standard error")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser such as optax.adam(0.1), not {optimizer!r}")
    if any(map(np.ndim, prior.row_parameters())):
        raise ValueError("prior must have one loc and one scale; use jax.vmap to tune for many")

    run = functools.partial(_tune, kind == "fixed", (side, max_false_sign_rate is not None, optimizer))
    inputs = chosen, prior.without_draws(), se, cost, limit
    return via_numpy(run, *inputs) if suits_numpy(inputs) else run(*inputs)


def pooled_risk(
    thresholds: np.ndarray,
    prior: Prior,
    se: np.ndarray,
    side: str,
    *,
    kind: str,
    estimator: str = "bayes",
    cost: Any = 0.0,
    loss: str = "squared",
) -> Risk:
    """The risk that `tune` minimises, at these thresholds."""
    chosen, errors = as_loss(prior, kind, estimator, loss, side), representative_errors(np.asarray(se, float))
    problem = Problem(chosen, prior.without_draws(), *errors, as_cost(cost) * 1.0, np.inf)
    with numpy_as_engine():
        return curve_at(
            kind == "fixed", side, problem, -thresholds if side == "below" else thresholds
        ).as_risk()

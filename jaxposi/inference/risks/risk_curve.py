"""The risk as a function of the threshold, pooled over se, and the sweeps that find its best stretch."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxposi.inference.risks.by_row import Setting
from jaxposi.inference.risks.evaluation import risk_terms
from jaxposi.inference.risks.risk import Risk, assemble, loss_unit
from jaxposi.inference.risks.terms import floored_log, unfloored_exp
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import is_usable, rule_on_side
from jaxposi.numerics import chebyshev
from jaxposi.numerics.batches import one_at_a_time
from jaxposi.numerics.empirical import gauss_rule
from jaxposi.numerics.loops import while_loop
from jaxposi.numerics.precision import (
    Array,
    array_module,
    by_precision,
    call_in_precision,
    constant,
    frozen,
    standard_promotion,
    uses_jax,
)

SE_NODES = 24
# A sweep has this many stretches, with this many points each. Those of the first join end to end.
_BASINS, _POINTS = 5, 20
FINER = 8  # a polynomial's minimum is looked for among this many times its points
_MOST_ZOOMS = 8
# A null passes this threshold once in 1e44 tries.
_USUAL_REACH = 14
# The usual scan's stretches end near 1.6, 3.5, 5.9, 9.2 and 14. Most searches can stop after the third.
_PAUSES = 7, 20


class Problem(NamedTuple):
    loss: Loss
    prior: Prior
    se: Array  # a few standard errors, which `weights` makes stand for all
    weights: Array
    cost: Array
    log_limit: Array  # on the false sign rate; infinite for none


class Curve(NamedTuple):
    """The risk pooled over se, in forms that polynomials follow closely."""

    total: Array
    selection_error: Array
    estimation_error: Array
    log_probability: Array
    log_false_sign: Array

    def as_risk(self) -> Risk:
        probability, false_sign_rate = unfloored_exp(self.log_probability), unfloored_exp(self.log_false_sign)
        return Risk(probability, self.selection_error, self.estimation_error, self.total, false_sign_rate)


class Basins(NamedTuple):
    """The curve at Chebyshev points around each promising threshold, and at `(select all, select none)`."""

    cuts: Array  # (basins, points), as is each field of the curve
    curve: Curve
    limits: Curve

    def allowed_totals(self, log_limit: Array) -> Array:
        """The totals, or infinity where the false sign rate is over the limit."""
        total = self.curve.total
        return array_module(self).where(
            (self.curve.log_false_sign <= log_limit) & (total == total), total, np.inf
        )


def least_gain(like: Array) -> float:
    """Totals that differ by less than this share are not told apart."""
    return by_precision(like, 2e-9, 5e-6)


def _gauss_rule_in_logs(se: Array) -> tuple[Array, Array]:
    xp, usable = array_module(se), is_usable(se)
    nodes, weights = gauss_rule(xp.log(xp.where(usable, se, 1)), usable, SE_NODES)
    return xp.exp(nodes), weights


_compiled_gauss_rule = jax.jit(_gauss_rule_in_logs)


def representative_errors(se: Array) -> tuple[Array, Array]:
    """A few standard errors, and weights that reproduce a mean over all the usable ones."""
    if se.size > SE_NODES:
        return (_compiled_gauss_rule if uses_jax(se) else _gauss_rule_in_logs)(se)
    xp, usable = array_module(se), is_usable(se).ravel()
    return xp.where(usable, se.ravel(), 1), usable.astype(se.dtype) / usable.sum().astype(se.dtype)


def curve_at(is_adjusted: bool, side: str, problem: Problem, cuts: Array) -> Curve:
    """The curve at these degrees of strictness."""
    xp, weights, rule = (
        array_module((problem, cuts)),
        problem.weights[None],
        rule_on_side(side, cuts[:, None]),
    )
    terms = risk_terms(is_adjusted, Setting(rule, problem.se[None], problem.loss), problem.prior)
    each = assemble(terms, loss_unit(problem.prior, problem.se[None], problem.loss), problem.cost)

    def pooled(logs: Array) -> tuple[Array, Array]:
        """The log of the weighted mean of these probabilities, and each one's share in it."""
        logs = xp.where(weights > 0, xp.maximum(logs, -1e30), -1e30)
        top = frozen(logs.max(1, keepdims=True))
        parts = weights * xp.exp(logs - top)
        return top[:, 0] + xp.log(parts.sum(1)), parts / parts.sum(1, keepdims=True)

    (log_probability, shares), counted_shares = pooled(terms.log_probability), pooled(terms.log_counted)[1]
    return Curve(
        (each.total * weights).sum(1),
        (each.selection_error * weights).sum(1),
        (each.estimation_error * shares).sum(1),
        log_probability,
        floored_log((each.false_sign_rate * counted_shares).sum(1)),
    )


def _scan_grid(side: str, problem: Problem) -> Array:
    """Stretches out to where a stricter threshold cannot be the best, with points that show each basin."""
    xp, prior, se = array_module(problem), problem.prior, problem.se
    pieces = prior.pieces_at(se)
    # An estimate well past both the prior's centres and the root of the cost is always worth keeping,
    # unless its sign is in doubt.
    unit = loss_unit(prior, se, problem.loss)
    reach = abs(pieces.loc) + ((problem.cost / unit) ** (1 / problem.loss.degree))[None]
    last = xp.where(xp.isinf(problem.log_limit), _USUAL_REACH, 40).astype(se.dtype) + 2 * reach.max()
    # Steps are up to 0.2 at ordinary thresholds, and grow in proportion beyond 4.
    shares = np.linspace(0 if side == "both" else -1, 1, _BASINS + 1)
    edges = 4 * xp.sinh(xp.arcsinh(last / 4) * constant(shares, se))
    return chebyshev.points_between(edges[:-1], edges[1:], _POINTS)


def _sweep(is_adjusted: bool, side: str, problem: Problem, cuts: Array, with_limits: Array) -> Basins:
    xp, laxest = array_module(cuts), 0 if side == "both" else -np.inf
    limits = xp.where(with_limits, constant(np.array([laxest, np.inf]), cuts), np.inf)
    curve = curve_at(is_adjusted, side, problem, xp.append(cuts, limits))
    inner = Curve(*(field[:-2].reshape(cuts.shape) for field in curve))
    return Basins(cuts, inner, Curve(*(field[-2:] for field in curve)))


def _scan_outward(side: str, problem: Problem, cuts: np.ndarray) -> Basins:
    """The fixed kind's scan on NumPy, which stops early since strict thresholds take many nodes.

    The selection error grows with the threshold, and a total that is not negative is never below it.
    """
    first, *rest = filter(len, np.split(cuts, np.searchsorted(cuts[:, -1], _PAUSES)))
    basins = _sweep(True, side, problem, first, with_limits=True)
    for further in rest:
        if 0 <= basins.allowed_totals(problem.log_limit).min() < basins.curve.selection_error[-1, -1]:
            break
        more = _sweep(True, side, problem, further, with_limits=False)
        basins = jax.tree.map(lambda *parts: np.vstack(parts), basins, more)._replace(limits=basins.limits)
    return basins


def _zoom(basins: Basins, log_limit: Array, is_scan: Array) -> Array:
    """Points between the neighbours of each basin's best; or after the scan, of its lowest local minima."""
    xp, totals, places = array_module(basins), basins.allowed_totals(log_limit), np.arange(basins.cuts.size)
    distinct = xp.asarray(places[(places % _POINTS > 0) | (places == 0)])
    padded = xp.pad(totals.ravel()[distinct], 1, constant_values=np.inf)
    scores = xp.where((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]), padded[1:-1], np.inf)
    lowest, sides = xp.argsort(scores)[:_BASINS], np.array([[-1], [1]])
    lowest = xp.where(scores[lowest] < np.inf, lowest, lowest[0])
    of_scan = distinct[xp.clip(lowest + sides, 0, len(distinct) - 1)]
    of_basins = places[::_POINTS] + xp.clip(totals.argmin(1) + sides, 0, _POINTS - 1)
    ends = (of_scan if is_scan else of_basins) if xp is np else xp.where(is_scan, of_scan, of_basins)
    starts, stops = basins.cuts.ravel()[np.unique(ends, axis=1) if xp is np else ends]
    return chebyshev.points_between(starts, stops, _POINTS)


def _is_resolved(basins: Basins, log_limit: Array, is_scan: Array) -> Array:
    """Whether polynomials follow the curve in each basin that could hold the minimum."""
    totals, tolerance = basins.allowed_totals(log_limit), least_gain(basins.cuts)
    series = chebyshev.series_through(array_module(basins).stack(basins.curve))
    errors, has_signs = Curve(*chebyshev.error_of(series)), basins.curve.log_false_sign.max(1) > -25
    is_rough = (errors.total > tolerance * abs(totals.min())) | has_signs & (
        errors.log_false_sign > 20 * tolerance
    )
    # Where two of the scan's stretches meet, neither is sure to hold the minimum.
    best = basins.cuts[np.arange(len(totals)), totals.argmin(1)]
    is_at_join = is_scan & (best[:, None] == basins.cuts[None, 1:, 0]).any(1)
    least = chebyshev.on_finer_nodes(Curve(*series).total, FINER).min(1) - 10 * errors.total
    return ~((is_rough | is_at_join) & ~(least > totals.min()) & (totals.min(1) < np.inf)).any()


def _search(is_adjusted: bool, side: str, problem: Problem) -> Basins:
    xp, grid = array_module(problem), _scan_grid(side, problem)

    def step(state: tuple) -> tuple:
        count, cuts, before, _ = state
        if xp is np and is_adjusted and count == 0:
            basins = _scan_outward(side, problem, cuts)
        else:
            basins = _sweep(is_adjusted, side, problem, cuts, with_limits=count == 0)
        limits = xp.where(count == 0, xp.stack(basins.limits), xp.stack(before.limits))
        is_done = _is_resolved(basins, problem.log_limit, count == 0) | (count == _MOST_ZOOMS)
        cuts = cuts if xp is np and is_done else _zoom(basins, problem.log_limit, count == 0)
        return count + 1, cuts, basins._replace(limits=Curve(*limits)), is_done

    blank = Basins(grid, Curve(*[grid] * 5), Curve(*[grid[0, :2]] * 5))
    return while_loop(lambda state: ~state[-1], step, (0, grid, blank, np.False_))[2]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable_search(is_adjusted: bool, side: str, problem: Problem) -> Basins:
    return one_at_a_time(functools.partial(_search, is_adjusted, side))(problem)


@_differentiable_search.defjvp
@standard_promotion()
def _search_jvp(is_adjusted: bool, side: str, primals: tuple, tangents: tuple) -> tuple[Basins, Basins]:
    cuts = _differentiable_search(is_adjusted, side, lax.stop_gradient(primals[0])).cuts
    return jax.jvp(lambda problem: _sweep(is_adjusted, side, problem, cuts, True), primals, tangents)


_compiled_search = jax.jit(_differentiable_search, static_argnums=(0, 1))


def find_basins(is_adjusted: bool, side: str, problem: Problem) -> Basins:
    """Stretches so short that polynomials are exact on them. One holds the least allowed total."""
    if uses_jax(problem):
        return call_in_precision(functools.partial(_compiled_search, is_adjusted, side), problem)
    return _search(is_adjusted, side, problem)

"""The risk as a function of the threshold, and the search for the stretch that holds its minimum."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.risks.risk import RiskJob, Setting
from jaxposi.inference.risks.selected_errors import Loss
from jaxposi.model.rules import Above, Below, Rule, TwoSided
from jaxposi.numerics import chebyshev
from jaxposi.numerics.empirical import gauss_rule
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.rows.mapping import map_rows

# For each side, the rule at a given strictness: the higher, the less is selected.
RULES: dict[str, Callable[[Array], Rule]] = {
    "both": TwoSided,
    "above": Above,
    "below": lambda cut: Below(-cut),
}
SE_NODES = 24
_POINTS = 12
_MAX_ZOOMS = 8
_KNEE = 6.0


class Problem(NamedTuple):
    loss: Loss
    se: Array  # a few standard errors, standing in for all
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


class Panel(NamedTuple):
    """The curve at Chebyshev points between two places, and at the limits `(select all, select none)`."""

    start: Array
    stop: Array
    curve: Curve
    limits: Curve

    def place(self, x: Array) -> Array:
        return (self.start * (1 - x) + self.stop * (1 + x)) / 2

    def candidates(self, log_limit: Array) -> tuple[Array, Array]:
        """A fine grid on [-1, 1], and a safe estimate of the total there: infinite where not allowed."""
        steps = 8
        x = jnp.asarray(chebyshev.nodes(steps * (_POINTS - 1) + 1), self.start.dtype)
        doubt = jnp.where(np.arange(len(x)) % steps == 0, 0, chebyshev.interpolation_error(self.curve.total))
        total = chebyshev.interpolate(self.curve.total, x) + doubt
        allowed = (chebyshev.interpolate(self.curve.log_false_sign, x) <= log_limit) & ~jnp.isnan(total)
        return x, jnp.where(allowed, total, jnp.inf)


def strictness(place: Array) -> Array:
    """Panels are laid out on a scale that is even for ordinary thresholds and logarithmic beyond."""
    return _KNEE * jnp.sinh(place)


@jax.jit
def stand_ins(se: Array) -> tuple[Array, Array]:
    """A few standard errors, and weights that reproduce a mean over all the usable ones."""
    usable = jnp.isfinite(se) & (se > 0)
    se = jnp.where(usable, se, 1)
    if se.size <= SE_NODES:
        return se.ravel(), usable.ravel() / usable.sum().astype(se.dtype)
    nodes, weights = gauss_rule(jnp.log(se), usable, SE_NODES)
    return jnp.exp(nodes), weights


@dataclasses.dataclass(frozen=True)
class _CurveJob(RiskJob):
    def finish(self, values: tuple[Array, ...], rows: Setting, shared: Loss) -> Any:
        risk = super().finish(values, rows, shared)
        return Curve(risk.total, risk.selection_error, risk.estimation_error, values[0], values[3]), values[4]

    def cost(self, shared: Loss) -> float:
        return 0.0


def _evaluate(is_adjusted: bool, side: str, problem: Problem, start: Array, stop: Array) -> Panel:
    panel = Panel(start, stop, None, None)  # type: ignore[arg-type]
    cuts = strictness(panel.place(jnp.asarray(chebyshev.nodes(_POINTS), start.dtype)))
    cuts = jnp.append(cuts, jnp.array([0 if side == "both" else -np.inf, np.inf], cuts.dtype))
    setting = Setting(RULES[side](cuts[:, None]), problem.se, problem.cost)
    each, log_counted = map_rows(_CurveJob(is_adjusted), setting, problem.loss)

    def log_mean(logs: Array) -> Array:
        return jax.nn.logsumexp(logs, 1, problem.weights)

    log_probability = jnp.maximum(each.log_probability, -1e30)
    log_share = log_probability - log_mean(log_probability)[:, None]
    log_counted = jnp.maximum(log_counted, -1e30)
    pooled = Curve(
        (each.total * problem.weights).sum(1),
        (each.selection_error * problem.weights).sum(1),
        (each.estimation_error * jnp.exp(log_share) * problem.weights).sum(1),
        log_mean(log_probability),
        log_mean(each.log_false_sign + (log_counted - log_mean(log_counted)[:, None])),
    )
    return panel._replace(
        curve=Curve(*(f[:_POINTS] for f in pooled)), limits=Curve(*(f[_POINTS:] for f in pooled))
    )


def _scan_edges(side: str, problem: Problem) -> Array:
    """The edges of the first panels, out to where a stricter threshold can no longer be the best."""
    prior, se = problem.loss.prior, problem.se
    pieces, unit = prior.pieces_at(se), se if prior.units == "effect" else 1
    # An estimate well past both the prior's centres and the root of the cost is always worth keeping,
    # unless its sign is in doubt.
    reach = jnp.abs(pieces.loc) + jnp.sqrt(problem.cost) / unit
    last = jnp.where(jnp.isinf(problem.log_limit), 14, 40) + 2 * reach.max()
    edges = jnp.stack([0.0, 0.4, 0.85, jnp.arcsinh(last / _KNEE)]).astype(se.dtype)
    return edges if side == "both" else jnp.concatenate([-edges[:0:-1], edges])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def best_panel(is_adjusted: bool, side: str, problem: Problem) -> Panel:
    """A panel around the least allowed total, short enough that its polynomials are exact.

    The whole range is scanned first, and then the search zooms in on the best point.
    """
    edges = _scan_edges(side, problem)
    scans = len(edges) - 1

    def step(state: tuple) -> tuple:
        count, least, centre, width, _, _ = state
        scanning = count < scans
        start = jnp.where(scanning, edges[count], jnp.maximum(centre - width, edges[0]))
        stop = jnp.where(scanning, edges[count + 1], jnp.minimum(centre + width, edges[-1]))
        panel = _evaluate(is_adjusted, side, problem, start, stop)
        x, totals = panel.candidates(problem.log_limit)
        best = totals.argmin()
        better = ~scanning | (totals[best] < least)
        on_edge = (best == 0) & (start > edges[0]) | (best == len(x) - 1) & (stop < edges[-1])

        tolerance = by_precision(x, 2e-9, 1e-5)
        is_exact = chebyshev.interpolation_error(panel.curve.total) <= tolerance * panel.curve.total.min()
        # The false sign rate matters under a limit, and has a kink where a one-sided threshold is zero.
        signs_matter = jnp.isfinite(problem.log_limit) | (start * stop < 0)
        is_exact &= ~signs_matter | (
            chebyshev.interpolation_error(panel.curve.log_false_sign) <= 20 * tolerance
        )
        # A point that gains nothing on selecting none needs no closer look.
        is_futile = totals[best] >= panel.limits.total[1] * (1 - tolerance)
        done = ~scanning & (is_exact & (~on_edge | is_futile) | jnp.isinf(totals[best]))
        new_width = (stop - start) * jnp.where(on_edge & ~scanning, 0.5, 0.17)
        found = (totals[best], panel.place(x[best]), new_width)
        return (
            count + 1,
            *(jnp.where(better, *pair) for pair in zip(found, (least, centre, width), strict=True)),
            panel,
            done,
        )

    zero = edges[0] * 0
    blank = Panel(zero, zero, *(Curve(*[jnp.zeros(size, zero.dtype)] * 5) for size in (_POINTS, 2)))
    state = (0, zero + jnp.inf, zero, zero + 0.1, blank, False)
    return lax.while_loop(lambda state: ~state[-1] & (state[0] < scans + _MAX_ZOOMS), step, state)[-2]


@best_panel.defjvp
def _best_panel_jvp(is_adjusted: bool, side: str, primals: tuple, tangents: tuple) -> tuple[Panel, Panel]:
    found = best_panel(is_adjusted, side, lax.stop_gradient(primals[0]))
    return jax.jvp(
        lambda problem: _evaluate(is_adjusted, side, problem, found.start, found.stop), primals, tangents
    )

"""The risk on nodes of each row's own, for any prior and rule: what the shared nodes fall back on."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.acceptance import dropped_parts, log_selected_mass
from jaxposi.inference.kernel.row_priors import PriorJob
from jaxposi.inference.kernel.tilted import Tilted, integration_work
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt, Tilt, Unadjusted
from jaxposi.inference.risks.terms import Terms, floored_log
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, is_usable
from jaxposi.numerics import quadrature
from jaxposi.numerics.loops import map_lines
from jaxposi.numerics.moments import divide_or_zero, log_total, relative_to
from jaxposi.numerics.normal import far_away
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


class Setting(NamedTuple):
    rule: Rule
    se: Array
    loss: Loss


def _stretches(rule: Rule, se: Array) -> tuple[Array, Array, Array]:
    """The starts, ends and directions of stretches that cover the selected z. Each starts at a bend.

    The integrand changes fastest there. A stretch is over `direction * z`, so it always goes up.
    """
    xp = array_module(se)
    far = far_away(se)
    if rule.is_interval:
        direction, (lower, upper) = xp.array([[1], [-1]], se.dtype), rule.finite_bounds(se)
        if rule.inside:
            meet = xp.where(lower <= -far, lower, xp.where(upper >= far, upper, (lower + upper) / 2))
            unbounded = (lower <= -far) & (upper >= far)
            starts = xp.where(unbounded, 0, xp.stack([lower, -upper]))
            return starts, xp.where(unbounded, far, frozen(xp.stack([meet, -meet]))), direction
        starts = xp.stack([upper, -lower])
        return xp.where((starts <= -far).any(0), 0, starts), xp.full_like(starts, far), direction
    bends = xp.stack([xp.broadcast_to(xp.asarray(bend, se.dtype), se.shape) for bend in rule.bends()])
    bends = xp.sort(xp.where(xp.isfinite(bends), bends, 0), 0)
    meets, end = frozen(bends[1:] + bends[:-1]) / 2, xp.full_like(bends[:1], far)
    direction = xp.asarray(np.repeat([[1], [-1]], len(bends), 0), se.dtype)
    starts, ends = xp.concatenate([bends, -bends]), xp.concatenate([meets, end, end, -meets])
    is_selected = rule.contains(direction * xp.minimum((starts + ends) / 2, starts + 1))
    return starts, xp.where(is_selected, ends, starts), direction


def _given_selection(
    is_adjusted: bool, setting: Setting, is_idle: Array, prior: Prior
) -> tuple[Array, Array]:
    """The mean loss and the false sign rate, as integrals of posterior summaries over z."""
    xp = array_module(setting.se)
    (rule, se, loss), points = setting, by_precision(setting.se, 14, 10)
    starts, ends, direction = _stretches(rule, se)
    idle = ~(starts < ends) | is_idle[None]
    starts, ends = xp.where(idle, 0, starts), xp.where(idle, 0, ends)

    pieces = frozen(prior.pieces_at(xp.broadcast_to(se, starts.shape)))
    centres, spreads = pieces.loc * direction, xp.sqrt(1 + pieces.scale**2)
    # Past this, only a heavy tail has mass left: a normal one has under 1e-11 beyond 7 sds.
    horizon = (centres + 7 * spreads).max(0)
    # A bound on how fast the log density of z can change at a start, which sets the first panel's width.
    steepest = 8 + (abs(centres - starts) + 3 * pieces.scale * is_adjusted).max(0)

    def integrands(x: Array, active: Array) -> tuple[Array, Array]:
        """The log marginal density of z, and the factors that weight it."""
        # A stretch that has ended gets an easy posterior, so as not to hold up the others.
        z = xp.where(active, x * direction, 0)
        tilt: Tilt
        if not is_adjusted:
            tilt = Unadjusted(z)
        elif rule.is_interval:
            lower, upper = (xp.where(active, bound, 0) for bound in rule.finite_bounds(z))
            tilt = Likelihood(z, lower, upper, xp.broadcast_to(active & rule.inside, z.shape))
        else:
            tilt = RuleTilt(rule, xp.zeros_like(z), "log_likelihood", z, xp.ones(z.shape, bool))
        posterior = Tilted(prior, tilt, xp.broadcast_to(se, z.shape))
        whole, log_below, log_above = posterior.signs()
        log_wrong = xp.where(z < 0, log_above, log_below)
        error = loss.if_selected(z, whole.mean, whole.var)
        wrong = xp.where(log_wrong == -np.inf, 0, xp.exp(log_wrong))
        log_weight = 0 if rule.is_interval else rule.log_weight(z)
        return whole.log_mass + log_weight, xp.stack([xp.ones_like(error), error, wrong], 1)

    def add_panel(state: tuple[Array, ...], left: Array, right: Array, forced: Array) -> tuple:
        top, sums, is_done = state
        half = (right - left) / 2
        log_density, factors = integrands(quadrature.panel_nodes(left, right, points), half > 0)
        log_density, factors = xp.where(half > 0, log_density, -np.inf), xp.where(half > 0, factors, 0)
        new_top = xp.maximum(top, frozen(log_density).max((0, 1)))
        sums = sums * xp.exp(top - new_top)
        values = relative_to(log_density, new_top)[:, None] * factors
        masses, _, _, roughness = quadrature.panel_sums(values)
        # Besides the sums so far, a small share of the peak bounds the whole from below.
        floor = xp.array([1e-4, 1e-20, 1e-30], se.dtype)[:, None, None] / steepest
        allowed = by_precision(se, 2e-10, 1e-6) * (abs(sums + masses * half).sum(1, keepdims=True) + floor)
        error_ratio = xp.nan_to_num(quadrature.analytic_error(roughness, abs(masses)) * half / allowed).max(0)
        error_ratio = frozen(xp.where(forced, 0, error_ratio))
        accepted = error_ratio <= 1
        last = abs(values[-1] * right)
        is_done |= accepted & (right > horizon) & ~(last > allowed / 10).any(0)
        return (new_top, sums + xp.where(accepted, masses * half, 0), is_done), error_ratio

    def next_edge(state: tuple[Array, ...], left: Array) -> Array:
        right = left + quadrature.width_near_pole(left, centres, 1.5 * spreads).min(0)
        right = xp.minimum(right, left + quadrature.width_near_pole(left, starts, 6 / steepest))
        # The wrong sign changes sides at zero.
        return xp.where(left < 0, xp.minimum(right, 0), right)

    start = (
        xp.full_like(se, -1e30),
        xp.zeros((3, *starts.shape), se.dtype),
        xp.zeros(starts.shape, bool),
    )
    (_, sums, _), finished = quadrature.integrate_adaptively(
        add_panel, start, starts, ends, next_edge, is_negligible=lambda state: state[2]
    )
    mass, error, wrong = xp.where(finished, sums, np.nan).sum(1)
    return divide_or_zero(error, mass), divide_or_zero(wrong, mass)


@dataclasses.dataclass(frozen=True)
class RiskJob(PriorJob):
    is_adjusted: bool

    program_length = 6

    def core(self, rows: Setting, shared: Prior) -> Terms:
        xp = array_module(rows.se)
        usable = is_usable(rows.se, rows.rule)
        # A bad row gets harmless values, so as not to hold up the loops of its batch.
        rule, se = jax.tree.map(lambda leaf: xp.where(usable, leaf, 1), (rows.rule, rows.se))
        is_empty = rule.selects_nothing() | ~usable
        setting, cautious = Setting(rule, se, rows.loss), shared.for_error_rates()

        dropped, log_selected = dropped_parts(shared, rule, se), log_selected_mass(shared, rule, se)
        log_whole = 0 if shared.family.is_normalised else xp.logaddexp(log_total(*dropped[:2]), log_selected)
        exponent = xp.where(dropped.exponent == -np.inf, -1e30, dropped.exponent)
        masses = xp.exp(exponent - log_whole) * dropped.factor
        log_counted = log_probability = log_selected - log_whole
        given_selection = functools.partial(_given_selection, self.is_adjusted, setting, is_empty)
        if cautious is shared:
            if_selected, false_sign = given_selection(shared)
        else:
            # One loop over the two priors compiles the integrals once.
            both = map_lines(
                lambda weights: given_selection(
                    cautious.with_family(cautious.family._replace(weights=weights))
                ),
                xp.stack([prior.family.weights for prior in (shared, cautious)]),  # type: ignore[attr-defined]
            )
            log_counted, if_selected, false_sign = (
                log_selected_mass(cautious, rule, se),
                both[0][0],
                both[1][1],
            )
        terms = Terms(
            xp.where(is_empty, -np.inf, log_probability),
            (masses * rows.loss.if_dropped(dropped.mean, dropped.var)).sum(0),
            if_selected,
            floored_log(false_sign),
            xp.where(is_empty, -np.inf, log_counted),
        )
        return Terms(*(xp.where(usable, value, np.nan) for value in terms))

    def work(self, rows: Setting, shared: Prior) -> int:
        # About 200 nodes in z, each with a posterior on both sides of zero; and the dropped effects.
        of_posterior, of_dropped = (
            integration_work(shared, is_adjusted, rows.rule) for is_adjusted in (self.is_adjusted, True)
        )
        return 400 * of_posterior + 10 * of_dropped

    def fanout(self, shared: Prior) -> int:
        return 512

    def tolerance(self, values: Terms, rows: Setting) -> Terms:
        allowed, rounding = by_precision(rows.se, 1e-8, 3e-5), 30 * jnp.finfo(rows.se.dtype).eps
        of_logs = Terms(*(allowed + rounding * jnp.abs(value) for value in values))
        return of_logs._replace(
            if_dropped=allowed * jnp.abs(values.if_dropped),
            if_selected=allowed * (jnp.abs(values.if_selected) + rows.loss.least_size),
            log_false_sign=10 * of_logs.log_false_sign,
        )

    def to_chart(self, rows: Setting) -> tuple[Array, Setting]:
        return 0, rows._replace(se=jnp.log(rows.se))

    def from_chart(self, branch: Array, coordinates: Setting) -> Setting:
        return coordinates._replace(se=jnp.exp(coordinates.se))

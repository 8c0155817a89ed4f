"""The errors among the selected estimates, averaged over z."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxposi.inference.kernel.tilted import Tilted
from jaxposi.inference.kernel.tilts import Likelihood, Unadjusted
from jaxposi.model.priors import Prior
from jaxposi.numerics import quadrature
from jaxposi.numerics.moments import divide_or_zero, relative_to
from jaxposi.numerics.normal import far_away
from jaxposi.numerics.precision import Array, by_precision


class Loss(NamedTuple):
    prior: Prior
    is_bayes: Array  # 1 or 0: a number, so that both estimators share one compiled program


def errors_given_selection(
    loss: Loss, is_adjusted: bool, lower: Array, upper: Array, inside: bool, se: Array, is_empty: Array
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
    steepest = 8 + (jnp.abs(centres - starts) + 3 * pieces.scale * is_adjusted).max(0)

    def integrands(x: Array, active: Array) -> tuple[Array, Array]:
        """The log marginal density of z, and the factors that weight it."""
        # A walk that has ended gets an easy posterior, so as not to hold up the others.
        z, *bounds = (
            jnp.where(active, value, 0) for value in jnp.broadcast_arrays(x * direction, lower, upper)
        )
        tilt = (
            Likelihood(z, bounds[0], bounds[1], jnp.broadcast_to(active & inside, z.shape))
            if is_adjusted
            else Unadjusted(z)
        )
        posterior = Tilted(loss.prior, tilt, jnp.broadcast_to(se, z.shape))
        whole, log_below, log_above = posterior.signs()
        log_wrong = jnp.where(z < 0, log_above, log_below)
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
        values = relative_to(log_density, new_top)[:, None] * factors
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

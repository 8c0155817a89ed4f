"""The integral of one piece of a prior times a tilt, with its edge cases."""

import jax.numpy as jnp

from jaxposi.inference.kernel.integrand import Integrand, Window
from jaxposi.inference.kernel.integrators import Integrator
from jaxposi.inference.kernel.tilts import Tilt
from jaxposi.model.priors import Pieces, Placement, Prior
from jaxposi.numerics.moments import Moments
from jaxposi.numerics.precision import Array, by_precision


def integrate_piece(
    integrator: Integrator, rows: tuple[Tilt, Placement, Array, Array], shared: tuple[Pieces, Prior]
) -> Moments:
    """The moments of a piece of unit weight, times the tilt, between two ends."""
    (tilt, placement, lower, upper), (piece, prior) = rows, shared
    piece = piece.placed(placement)
    tilt, lower, upper = tilt.shifted(piece.loc), lower - piece.loc, upper - piece.loc
    is_point, holds_point = piece.scale == 0, (lower <= 0) & (upper >= 0)
    sliver = by_precision(piece.scale, 1e-100, 1e-15)
    scale = jnp.where(is_point, 1, jnp.maximum(piece.scale, sliver))
    own_lower, own_upper = stretch(piece.lower, scale), stretch(piece.upper, scale)
    # On a tie the caller's end wins, so that the piece beside a kink takes its whole derivative.
    lower, upper = (
        jnp.where(lower >= own_lower, lower, own_lower),
        jnp.where(upper <= own_upper, upper, own_upper),
    )
    # A point mass is integrated as a sliver, which spares compiling the tilt a second time.
    lower, upper = jnp.where(is_point, 0, lower), jnp.where(is_point, holds_point * sliver, upper)
    integrand = Integrand(prior, tilt, scale, lower, upper, piece.curvature, piece.slope)
    window = integrand.window()
    part = _guard(integrator.integrate(integrand, window), integrand, window)

    of_prior = jnp.where(is_point, 0, prior.log_shape(window.peak / scale))
    exponent = jnp.where(part.factor == 0, -jnp.inf, of_prior + tilt.envelope(window.peak) + part.exponent)
    factor = part.factor / jnp.where(is_point, sliver, scale)
    return Moments(
        exponent,
        factor,
        piece.loc + jnp.where(is_point, 0, window.peak + part.mean),
        jnp.where(is_point, 0, part.var),
    )


def stretch(end: Array, scale: Array) -> Array:
    """`end * scale`, with no NaN in the derivative where the end is infinite."""
    return jnp.where(jnp.isfinite(end), jnp.where(jnp.isfinite(end), end, 0) * scale, end)


def _guard(part: Moments, integrand: Integrand, window: Window) -> Moments:
    """Mend or void what quadrature cannot see: a window too short for floats, and a tail with no end."""
    width = window.upper - window.lower
    rounding = jnp.finfo(width.dtype).eps * jnp.abs(window.peak)
    own_window = (integrand.lower < window.peak) & (window.peak < integrand.upper)
    # So far from the piece's centre any selection is certain, and the integrand is a plain bell.
    unresolved = own_window & (width < 1e3 * rounding)
    var = 1 / (1 + integrand.curvature / integrand.scale**2)
    bell = Moments(0, jnp.sqrt(2 * jnp.pi * var), 0, var)
    part = Moments(*(jnp.where(unresolved, *pair) for pair in zip(bell, part, strict=True)))

    if integrand.is_log_concave:
        return part._replace(factor=jnp.where(window.is_cut_short & ~unresolved, jnp.nan, part.factor))
    # A moment exists only if the tail's share of it has died out by the window's end.
    ends = jnp.stack([window.lower, window.upper])
    log_distance = jnp.log(jnp.abs(ends).max(0))
    height = integrand.exponent_change(window.peak, ends) + jnp.log(integrand.tilt.factor(ends))
    log_share = jnp.where(-ends[0] > ends[1], height[0], height[1])
    log_share = jnp.where(-ends[0] == ends[1], height.max(0), log_share) + log_distance - part.log_mass
    log_size = jnp.log1p(part.var) / 2
    is_open, negligible = window.is_cut_short & ~unresolved, by_precision(width, -20, -10)
    factor, mean, var = (
        jnp.where(is_open & (log_share + power * (log_distance - log_size) > negligible), jnp.nan, value)
        for power, value in enumerate(part[1:])
    )
    return Moments(part.exponent, factor, mean, var)

"""The integral of one piece of a prior times a tilt, with its edge cases."""

import numpy as np

from jaxposi.inference.kernel.integrand import Integrand, Window
from jaxposi.inference.kernel.integrators import Integrator
from jaxposi.inference.kernel.tilts import Tilt
from jaxposi.model.priors import Pieces, Placement, Prior
from jaxposi.numerics.moments import Moments
from jaxposi.numerics.precision import Array, array_module, by_precision


def integrate_piece(
    integrator: Integrator, rows: tuple[Tilt, Placement, Array, Array], shared: tuple[Pieces, Prior]
) -> Moments:
    """The moments of a piece of unit weight, times the tilt, between two ends."""
    xp = array_module(rows)
    (tilt, placement, lower, upper), (piece, prior) = rows, shared
    piece = piece.placed(placement)
    tilt, lower, upper = tilt.shifted(piece.loc), lower - piece.loc, upper - piece.loc
    is_point, holds_point = piece.scale == 0, (lower <= 0) & (upper >= 0)
    sliver = by_precision(piece.scale, 1e-100, 1e-15)
    scale = xp.where(is_point, 1, xp.maximum(piece.scale, sliver))
    own_lower, own_upper = stretch(piece.lower, scale), stretch(piece.upper, scale)
    # On a tie the caller's end wins, so that the piece beside a kink takes its whole derivative.
    lower, upper = (
        xp.where(lower >= own_lower, lower, own_lower),
        xp.where(upper <= own_upper, upper, own_upper),
    )
    # A point mass is integrated as a sliver, which spares compiling the tilt a second time.
    lower, upper = xp.where(is_point, 0, lower), xp.where(is_point, holds_point * sliver, upper)
    integrand = Integrand(prior, tilt, scale, lower, upper, piece.curvature, piece.slope)
    window = integrand.window()
    part = _guard(integrator.integrate(integrand, window), integrand, window)

    of_prior = xp.where(is_point, 0, prior.log_shape(window.peak / scale))
    exponent = xp.where(part.factor == 0, -np.inf, of_prior + tilt.envelope(window.peak) + part.exponent)
    factor = part.factor / xp.where(is_point, sliver, scale)
    return Moments(
        exponent,
        factor,
        piece.loc + xp.where(is_point, 0, window.peak + part.mean),
        xp.where(is_point, 0, part.var),
    )


def stretch(end: Array, scale: Array) -> Array:
    """`end * scale`, with no NaN in the derivative where the end is infinite."""
    xp = array_module((end, scale))
    return xp.where(xp.isfinite(end), xp.where(xp.isfinite(end), end, 0) * scale, end)


def _guard(part: Moments, integrand: Integrand, window: Window) -> Moments:
    """A closed form where the window is too short for floats, and NaN for a moment that does not exist."""
    xp = array_module(window.peak)
    width = window.upper - window.lower
    rounding = np.finfo(width.dtype).eps * abs(window.peak)
    own_window = (integrand.lower < window.peak) & (window.peak < integrand.upper)
    # So far from the piece's centre any selection is certain, and the integrand is a plain bell.
    unresolved = own_window & (width < 1e3 * rounding)
    var = 1 / (1 + integrand.curvature / integrand.scale**2)
    bell = Moments(0, xp.sqrt(2 * np.pi * var), 0, var)
    part = Moments(*(xp.where(unresolved, *pair) for pair in zip(bell, part, strict=True)))

    if integrand.is_log_concave:
        return part._replace(factor=xp.where(window.is_cut_short & ~unresolved, np.nan, part.factor))
    # A moment exists only if the tail's share of it has died out by the window's end.
    ends = xp.stack([window.lower, window.upper])
    log_distance = xp.log(abs(ends).max(0))
    height = integrand.exponent_change(window.peak, ends) + xp.log(integrand.tilt.factor(ends))
    log_share = xp.where(-ends[0] > ends[1], height[0], height[1])
    log_share = xp.where(-ends[0] == ends[1], height.max(0), log_share) + log_distance - part.log_mass
    log_size = xp.log1p(part.var) / 2
    is_open, negligible = window.is_cut_short & ~unresolved, by_precision(width, -20, -10)
    factor, mean, var = (
        xp.where(is_open & (log_share + power * (log_distance - log_size) > negligible), np.nan, value)
        for power, value in enumerate(part[1:])
    )
    return Moments(part.exponent, factor, mean, var)

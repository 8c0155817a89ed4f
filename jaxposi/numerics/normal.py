"""Normal probabilities that keep their relative accuracy, and their derivatives, in the far tails.

A small probability is returned in two parts, `exp(-distance² / 2) * factor`. Callers can then
cancel the exponent against their own by algebra, and need no logarithm.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erf, erfc, erfcx, log_ndtr, ndtr, ndtri

from jaxposi.numerics.elementary import exp, log, polynomial
from jaxposi.numerics.precision import Array, array_module, by_precision, uses_jax, where

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# `(x - 5) / (x + 5)` maps the half line to [-1, 1], where the scaled tail is close to a polynomial.
_PIVOT = 5.0


@functools.cache
def _scaled_tail_coefficients(degree: int) -> list[float]:
    def smooth_part(y: Any) -> Any:
        x = _PIVOT * (1 + y) / (1 - y)
        return (x + _PIVOT) * erfcx(x / math.sqrt(2)) / 2

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth_part, degree)).tolist()


def scaled_tail(x: Array) -> Array:
    """`Pr(Z ≥ x) * exp(x² / 2)` for x ≥ 0, as one polynomial in `(x - 5) / (x + 5)`."""
    if not uses_jax(x):
        return erfcx(x * math.sqrt(0.5)) / 2
    inverse = 1 / (x + _PIVOT)
    return polynomial(_scaled_tail_coefficients(by_precision(x, 19, 9)), 1 - 2 * _PIVOT * inverse) * inverse


def tail_parts(x: Array) -> tuple[Array, Array]:
    """`(exponent, factor)` with `Pr(Z ≥ x) = exp(exponent) * factor`."""
    xp, x = array_module(x), finite_bound(x)
    upper = x > 0
    scaled, exponent = scaled_tail(xp.where(upper, x, -x)), -x * x / 2
    return xp.where(upper, exponent, 0), xp.where(upper, scaled, 1 - exp(exponent) * scaled)


def tail(x: Array) -> Array:
    """`Pr(Z ≥ x)`. For NumPy and JAX callers alike."""
    return jax.scipy.special.erfc(x * math.sqrt(0.5)) / 2 if uses_jax(x) else ndtr(-x)


def log_tail(x: Array) -> Array:
    """`log Pr(Z ≥ x)`."""
    exponent, factor = tail_parts(x)
    return exponent + log(factor)


def log_cdf(x: Array) -> Array:
    """`log Φ(x)`, accurate also where it is nearly zero. For NumPy and JAX callers alike."""
    if not uses_jax(x):
        return log_ndtr(x)
    exponent, factor = tail_parts(jnp.where(x > 0, x, -x))
    return jnp.where(x > 0, jnp.log1p(-exp(exponent) * factor), exponent + log(factor))


def log_central(x: Array) -> Array:
    """`log Pr(|Z| ≤ x)` for x ≥ 0, likewise."""
    xp, inner, outer = (jnp, jax.lax.erf, jax.lax.erfc) if uses_jax(x) else (np, erf, erfc)
    y = xp.where(x == 0, 1, x) / math.sqrt(2)
    value = xp.where(y < 1, xp.log(inner(y)), xp.log1p(-outer(xp.where(y < 1, 1, y))))
    return xp.where(x == 0, -np.inf, value)


def log_one_less(log_probability: Array) -> Array:
    """`log(1 - p)` from `log p`."""
    xp, is_certain = array_module(log_probability), log_probability >= 0
    return xp.where(is_certain, -np.inf, xp.log(-xp.expm1(xp.where(is_certain, -1, log_probability))))


def normal_score(probability: Array) -> Array:
    """The inverse of Φ, for NumPy and JAX callers alike."""
    if uses_jax(probability):
        return jax.scipy.special.ndtri(probability * 1.0)
    return ndtri(np.asarray(probability, float))


def far_away(like: Array) -> float:
    """The number that is used for an infinite bound. Its square does not overflow."""
    return by_precision(like, 1e150, 1e18)


def finite_bound(bound: Array) -> Array:
    return array_module(bound).clip(bound, -far_away(bound), far_away(bound))


def nearest_in_region(mean: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """The point closest to `mean` in the interval (if `inside`) or in its complement."""
    to_lower, to_upper = mean - lower, upper - mean
    within = (to_lower > 0) & (to_upper > 0)
    return where(within == inside, mean, where(to_lower < to_upper, lower, upper))


def _near_and_far(mean: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """How far inside each bound the mean is."""
    to_lower, to_upper = mean - lower, upper - mean
    return where(to_lower < to_upper, to_lower, to_upper), where(to_lower < to_upper, to_upper, to_lower)


def region_factor(mean: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """The probability of a region under N(mean, 1), divided by `exp(-(nearest - mean)² / 2)`.

    The region is the interval if `inside`, and its complement otherwise. Pass the bounds through
    `finite_bound` first.
    """
    (near, far), half = _near_and_far(mean, lower, upper), (upper - lower) / 2
    within, offset = near > 0, (far - near) / 2
    ratio = exp(-2 * half * offset)
    far_tail = ratio * scaled_tail(far)
    tails = scaled_tail(where(within, near, -near)) + where(within, far_tail, -far_tail)
    factor = where(within == inside, 1 - exp(-near * near / 2) * tails, tails)
    # The two tails of a very short interval cancel, so there the trapezoid rule takes over.
    short = inside & (half * (offset + 1) < by_precision(near, 5e-6, 5e-3))
    return where(short, half * (1 + ratio) * (2 * math.pi) ** -0.5, factor)


def log_region(mean: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """The log probability of an interval (if `inside`) or its complement under N(mean, 1)."""
    lower, upper = finite_bound(lower), finite_bound(upper)
    distance = nearest_in_region(mean, lower, upper, inside) - mean
    return log(region_factor(mean, lower, upper, inside)) - distance * distance / 2

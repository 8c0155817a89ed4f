"""`exp` and `log` for the innermost loops. In float64 on a CPU, XLA's own are slower."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.numerics.precision import Array, uses_jax


def polynomial(coefficients: list[float], x: Array) -> Array:
    """The polynomial with an even number of coefficients, lowest first."""
    # Two short Horner chains run side by side, where one long chain would wait on itself.
    square, (even, odd) = x * x, coefficients[-2:]
    for power in range(len(coefficients) - 4, -1, -2):
        even, odd = even * square + coefficients[power], odd * square + coefficients[power + 1]
    return even + odd * x


def _bits(number: float) -> np.int64:
    return np.float64(number).view(np.int64)


def exp(x: Array) -> Array:
    return _exp(x) if uses_jax(x) else np.exp(x)


def log(x: Array) -> Array:
    return _log(x) if uses_jax(x) else np.log(x)


def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x) if uses_jax(x) else 1 / np.sqrt(x)


@jax.custom_jvp
def _exp(x: Array) -> Array:
    """`exp(x)` for x ≤ 700, to a relative error of `1e-16 * (|x| + 60)`."""
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    x = jnp.where(x < -709, -709, x)
    doublings = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    series = polynomial([1 / math.factorial(power) for power in range(12)], x - doublings * math.log(2))
    # Adding 2⁵² leaves the biased exponent in the low bits, from where it is shifted into place.
    bits = lax.bitcast_convert_type(doublings + (2.0**52 + 1023), jnp.int64) << 52
    return series * lax.bitcast_convert_type(bits, jnp.float64)


_exp.defjvps(lambda change, result, _: change * result)


@jax.custom_jvp
def _log(x: Array) -> Array:
    """`log(x)`, to a relative error of 1e-15."""
    if x.dtype != jnp.float64:
        return jnp.log(x)
    # Split x into a power of two and a factor between 1/√2 and √2.
    bits = lax.bitcast_convert_type(x, jnp.int64)
    shifted = bits + (_bits(1.0) - _bits(0.5**0.5))
    factor = lax.bitcast_convert_type((shifted & 2**52 - 1) + _bits(0.5**0.5), jnp.float64)
    biased = lax.shift_right_logical(shifted, np.int64(52)) | _bits(2.0**52)
    doublings = lax.bitcast_convert_type(biased, jnp.float64) - (2.0**52 + 1023)
    y = (factor - 1) / (factor + 1)
    series = polynomial([2 / (2 * power + 1) for power in range(10)], y * y)
    ordinary = doublings * math.log(2) + y * series
    return jnp.where(x > 0, jnp.where(x < np.inf, ordinary, x), jnp.where(x == 0, -np.inf, np.nan))


_log.defjvps(lambda change, _, x: change / x)

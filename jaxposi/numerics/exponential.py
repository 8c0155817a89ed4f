"""An exponential for the innermost loops. In float64 on a CPU it takes half the time of XLA's."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.precision import Array


@jax.custom_jvp
def exp(x: Array) -> Array:
    """`exp(x)` for x ≤ 700, to a relative error of `1e-16 * (|x| + 60)`."""
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    x = jnp.where(x < -709, -709, x)
    doublings = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    rest = x - doublings * math.log(2)
    square, even, odd = rest * rest, 1 / math.factorial(10), 1 / math.factorial(11)
    for power in range(8, -1, -2):
        even, odd = even * square + 1 / math.factorial(power), odd * square + 1 / math.factorial(power + 1)
    # Adding 2⁵² leaves the biased exponent in the low bits, from where it is shifted into place.
    bits = lax.bitcast_convert_type(doublings + (2.0**52 + 1023), jnp.int64) << 52
    return (even + odd * rest) * lax.bitcast_convert_type(bits, jnp.float64)


exp.defjvps(lambda change, result, _: change * result)

"""The mass, mean and variance of a part of a distribution, and how parts add up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.precision import Array, by_precision


class Moments(NamedTuple):
    """A part whose mass is `exp(exponent) * factor`. An empty part has a factor of zero."""

    exponent: Array
    factor: Array
    mean: Array
    var: Array

    @property
    def log_mass(self) -> Array:
        return self.exponent + jnp.log(self.factor)


@jax.custom_jvp
def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """The ratio, for a numerator that vanishes wherever the denominator does."""
    return numerator / jnp.where(denominator == 0, 1, denominator)


@divide_or_zero.defjvp
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # JAX's own rule squares the denominator, which overflows for a tiny mass.
    ratio = divide_or_zero(*primals)
    return ratio, (tangents[0] - ratio * tangents[1]) / jnp.where(primals[1] == 0, 1, primals[1])


def _add_up(parts: Array) -> Array:
    """Sum the leading axis. Written out, a short sum fuses with its inputs and is ten times as fast."""
    return sum(parts[1:], parts[0]) if len(parts) <= 32 else parts.sum(0)


def common_scale(exponent: Array, factor: Array) -> tuple[Array, Array]:
    """One exponent for all the parts along the leading axis, and their factors on that scale."""
    lowest = jnp.finfo(exponent.dtype).min
    top = lax.stop_gradient(jnp.where(factor == 0, lowest, jnp.maximum(exponent, lowest))).max(0)
    # Only an empty part can lie above the top. It still counts in the derivative of its weight.
    return top, factor * jnp.exp(jnp.minimum(exponent - top, by_precision(top, 300.0, 40.0)))


def log_total(exponent: Array, factor: Array) -> Array:
    """The log of the summed masses along the leading axis."""
    top, masses = common_scale(exponent, factor)
    return top + jnp.log(_add_up(masses))


def mix(parts: Moments) -> Moments:
    """The union of the parts along the leading axis."""
    top, masses = common_scale(parts.exponent, parts.factor)
    total = _add_up(masses)
    mean = divide_or_zero(_add_up(masses * parts.mean), total)
    offset = parts.mean - mean
    return Moments(top, total, mean, divide_or_zero(_add_up(masses * (parts.var + offset * offset)), total))

"""The mass, mean and variance of a part of a distribution, and how parts add up."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.elementary import exp, log
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, is_on_cpu, uses_jax

# Each step of a compiled loop has a fixed cost, so shorter parts are taken all at once.
_LONG = 2**12


class Moments(NamedTuple):
    """A part whose mass is `exp(exponent) * factor`. An empty part has a factor of zero."""

    exponent: Array
    factor: Array
    mean: Array
    var: Array

    @property
    def log_mass(self) -> Array:
        return self.exponent + array_module(self.factor).log(self.factor)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """The ratio, for a numerator that vanishes wherever the denominator does."""
    if uses_jax((numerator, denominator)):
        return _divide(numerator, denominator)
    return numerator / np.where(denominator == 0, 1, denominator)


@jax.custom_jvp
def _divide(numerator: Array, denominator: Array) -> Array:
    return numerator / jnp.where(denominator == 0, 1, denominator)


@_divide.defjvp
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # JAX's own rule squares the denominator, which overflows for a tiny mass.
    ratio = _divide(*primals)
    return ratio, (tangents[0] - ratio * tangents[1]) / jnp.where(primals[1] == 0, 1, primals[1])


def _add_up(parts: Array) -> Array:
    """Sum the leading axis. On a CPU, XLA fuses a short sum with its inputs only if it is written out."""
    is_written_out = uses_jax(parts) and len(parts) <= 32 and is_on_cpu()
    return sum(parts[1:], parts[0]) if is_written_out else parts.sum(0)


def zero_with_slope(x: Array) -> Array:
    """`x - stop_gradient(x)`, which a fused multiply-add would not cancel exactly."""
    return _zero(x) if uses_jax(x) else np.zeros_like(x)


@jax.custom_jvp
def _zero(x: Array) -> Array:
    # Under `vmap`, zeros that did not depend on x would not be batched as their slope is.
    return jnp.where(x > np.inf, x, 0)


_zero.defjvp(lambda primals, tangents: (_zero(*primals), tangents[0]))


def relative_to(exponent: Array, top: Array) -> Array:
    """`exp(exponent - top)`, where `top` is the largest exponent that counts.

    The compiler may compute an exponent twice and round it differently, so that a huge one misses
    its own maximum by far. Differences within rounding are therefore taken as none. The cap is for
    empty parts, which may lie above the top and still count in a derivative.
    """
    difference = exponent - top
    xp = array_module(difference)
    if xp is jnp:
        is_noise = abs(difference) <= 2 * np.finfo(top.dtype).eps * abs(top)
        difference = jnp.where(is_noise, zero_with_slope(exponent), difference)
    return exp(xp.minimum(difference, by_precision(top, 300.0, 40.0)))


def _height(exponent: Array, factor: Array) -> Array:
    """The exponent if the part counts, and otherwise the lowest number."""
    xp, lowest = array_module((exponent, factor)), np.finfo(exponent.dtype).min
    return frozen(xp.where(factor == 0, lowest, xp.maximum(exponent, lowest)))


def common_scale(exponent: Array, factor: Array) -> tuple[Array, Array]:
    """One exponent for all the parts along the leading axis, and their factors on that scale."""
    top = _height(exponent, factor).max(0)
    return top, factor * relative_to(exponent, top)


def log_total(exponent: Array, factor: Array) -> Array:
    """The log of the summed masses along the leading axis."""
    top, masses = common_scale(exponent, factor)
    return top + log(_add_up(masses))


def log_total_of(parts: Callable[[Any], tuple[Array, Array]], lines: Any, shape: tuple[int, ...]) -> Array:
    """`log_total(*parts(lines))`, where each line of the arrays' first axis makes a part of this shape.

    A CPU goes through many long parts in turn, twice, which is quicker than holding them all.
    """
    are_large = math.prod(shape) >= _LONG and len(jax.tree.leaves(lines)[0]) > 4
    if not (are_large and uses_jax(lines) and is_on_cpu()):
        return log_total(*parts(lines))

    def fold(step: Callable[..., Array], start: Array) -> Array:
        again = jax.checkpoint(lambda so_far, line: (step(so_far, *parts(line)), None), prevent_cse=False)
        return jax.lax.scan(again, start, lines)[0]

    first = _height(*parts(jax.tree.map(lambda leaf: leaf[0], lines)))
    top = fold(lambda top, *part: jnp.maximum(top, _height(*part)), first)
    total = fold(lambda total, exponent, factor: total + factor * relative_to(exponent, top), 0 * top)
    return top + log(total)


def mix(parts: Moments) -> Moments:
    """The union of the parts along the leading axis."""
    top, masses = common_scale(parts.exponent, parts.factor)
    total = _add_up(masses)
    mean = divide_or_zero(_add_up(masses * parts.mean), total)
    offset = parts.mean - mean
    return Moments(top, total, mean, divide_or_zero(_add_up(masses * (parts.var + offset * offset)), total))

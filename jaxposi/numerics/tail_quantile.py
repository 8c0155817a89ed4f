"""Normal quantiles that stay accurate where the probability is too small to hold."""

import jax.numpy as jnp
from jax.scipy.special import ndtri

from jaxposi.numerics.normal import LOG_SQRT_2PI, log_tail
from jaxposi.numerics.precision import Array, by_precision


def tail_quantile(log_probability: Array) -> Array:
    """The x with `log Pr(Z ≥ x) = log_probability`."""
    underflow = by_precision(log_probability, -700.0, -80.0)
    is_tiny = log_probability < underflow
    # Mills' series, solved for x² by substitution.
    lead = -2 * (jnp.where(is_tiny, log_probability, underflow) + LOG_SQRT_2PI)
    square = lead - jnp.log(lead)
    square = lead - jnp.log(square) - 2 / square
    square = lead - jnp.log(square) - (2 - 5 / square) / square
    return jnp.where(is_tiny, jnp.sqrt(square), -ndtri(jnp.exp(jnp.where(is_tiny, -1, log_probability))))


def truncated_quantile(below: Array, above: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """The point with these shares below and above it, of a standard normal inside or outside an interval.

    The shares sum to one. Both are given so that the smaller keeps its digits.
    """
    # The problem is mirrored if need be, so that it involves only tails that are not close to 1.
    is_left = jnp.where(inside, jnp.where(below < above, lower, upper) < 0, lower + upper < 0)
    start, stop = jnp.where(is_left, -upper, lower), jnp.where(is_left, -lower, upper)
    below, above = jnp.where(is_left, above, below), jnp.where(is_left, below, above)
    log_larger, log_smaller = log_tail(jnp.stack([jnp.where(inside, start, -start), stop]))
    ratio = jnp.exp(log_smaller - log_larger)
    in_lower_tail = below * (1 + ratio) < 1
    share = jnp.where(inside, above + below * ratio, jnp.where(in_lower_tail, below, above) * (1 + ratio))
    point = tail_quantile(log_larger + jnp.log(share))
    return jnp.where(is_left == (inside | ~in_lower_tail), -point, point)

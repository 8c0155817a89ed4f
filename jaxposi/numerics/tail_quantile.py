"""Normal quantiles that stay accurate where the probability is too small to hold."""

from jaxposi.numerics.normal import LOG_SQRT_2PI, log_tail, normal_score
from jaxposi.numerics.precision import Array, array_module, by_precision


def tail_quantile(log_probability: Array) -> Array:
    """The x with `log Pr(Z ≥ x) = log_probability`."""
    xp = array_module(log_probability)
    underflow = by_precision(log_probability, -700.0, -80.0)
    is_tiny = log_probability < underflow
    # Mills' series, solved for x² by substitution.
    lead = -2 * (xp.where(is_tiny, log_probability, underflow) + LOG_SQRT_2PI)
    square = lead - xp.log(lead)
    square = lead - xp.log(square) - 2 / square
    square = lead - xp.log(square) - (2 - 5 / square) / square
    return xp.where(is_tiny, xp.sqrt(square), -normal_score(xp.exp(xp.where(is_tiny, -1, log_probability))))


def truncated_quantile(below: Array, above: Array, lower: Array, upper: Array, inside: Array) -> Array:
    """The point with these shares below and above it, of a standard normal inside or outside an interval.

    The shares sum to one. Both are given so that the smaller keeps its digits.
    """
    # The problem is mirrored if need be, so that it involves only tails that are not close to 1.
    xp = array_module((below, lower, upper))
    is_left = xp.where(inside, xp.where(below < above, lower, upper) < 0, lower + upper < 0)
    start, stop = xp.where(is_left, -upper, lower), xp.where(is_left, -lower, upper)
    below, above = xp.where(is_left, above, below), xp.where(is_left, below, above)
    log_larger, log_smaller = log_tail(xp.stack([xp.where(inside, start, -start), stop]))
    ratio = xp.exp(log_smaller - log_larger)
    in_lower_tail = below * (1 + ratio) < 1
    share = xp.where(inside, above + below * ratio, xp.where(in_lower_tail, below, above) * (1 + ratio))
    point = tail_quantile(log_larger + xp.log(share))
    return xp.where(is_left == (inside | ~in_lower_tail), -point, point)

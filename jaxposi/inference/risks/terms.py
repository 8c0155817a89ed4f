"""What the ways of integrating the risk are given, and what they return."""

from typing import NamedTuple

import numpy as np

from jaxposi.numerics.precision import Array, array_module, frozen


class Tails(NamedTuple):
    """What is known of a rule and a prior before their numbers are. A tail is `sign * z ≥ bound`."""

    signs: tuple[int, ...]
    is_centred: bool  # whether there are two, with one bound
    is_symmetric: bool  # whether those two also have the same integrals


class Terms(NamedTuple):
    """The parts of a risk, on the z scale. Probabilities are logs, which polynomials follow into the tails.

    Where nothing is selected, `if_selected` is 0. A false sign rate of 0 has the log of the least float.
    """

    log_probability: Array
    if_dropped: Array  # the loss of the effects that are not selected, times their probability
    if_selected: Array  # the mean loss under the kind's truncated joint density
    log_false_sign: Array
    log_counted: Array  # log Pr(S) under the prior that error rates use


def floored_log(probability: Array) -> Array:
    xp = array_module(probability)
    return xp.log(xp.maximum(probability, float(np.finfo(probability.dtype).tiny)))


def unfloored_exp(log_probability: Array) -> Array:
    """The inverse of `floored_log`, held to 1 against rounding, and with no NaN in its derivative."""
    xp, least = array_module(log_probability), float(np.log(4 * np.finfo(log_probability.dtype).tiny))
    if xp is np:
        return np.exp(np.minimum(log_probability, 0)) * (log_probability >= least)
    value = xp.exp(xp.where(log_probability >= least, log_probability, 0))
    value = value - frozen(xp.maximum(value - 1, 0))
    return xp.where(log_probability >= least, value, xp.where(log_probability < least, 0, np.nan))

"""The posterior of a rough row, which is a mixture of those of its nodes.

Each array has a line of nodes for each row, and `chances` are the nodes' posterior probabilities.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxposi.arrays import Floats

_HALVINGS = 20


class Summaries(NamedTuple):
    post_mean: Floats
    post_sd: Floats
    post_lower: Floats
    post_upper: Floats


def mixed_summaries(nodes: Summaries, chances: Floats, level: float) -> Summaries:
    means, sds, lower, upper = nodes
    mean, tail = (chances * means).sum(1), (1 - level) / 2
    sd = np.sqrt((chances * (sds**2 + (means - mean[:, None]) ** 2)).sum(1))
    return Summaries(mean, sd, _lower_end(lower, sds, chances, tail), -_lower_end(-upper, sds, chances, tail))


def mixed_lfsr(mean: Floats, lfsr: Floats, lfdr: Floats, chances: Floats) -> Floats:
    """A node's lfsr is its chance of the sign opposite to its mean's, and a point mass counts for both."""
    positive, negative = (np.where(side * mean > 0, lfsr, 1 - lfsr + lfdr) for side in (1, -1))
    return np.minimum((chances * positive).sum(1), (chances * negative).sum(1))


def _lower_end(ends: Floats, sd: Floats, chances: Floats, tail: float) -> Floats:
    """The mixture's quantile, with each node's tail taken to fall like a normal's from its own exact one."""
    low, high, sd = ends.min(1), ends.max(1), np.maximum(sd, 1e-300)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_below = (chances * ndtr((middle[:, None] - ends) / sd + ndtri(tail))).sum(1) < tail
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low

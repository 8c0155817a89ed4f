"""The posterior of a rough row, from those of its nodes."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxposi.numerics.precision import Array

_HALVINGS = 20


class Summaries(NamedTuple):
    mean: Array
    sd: Array
    lower: Array
    upper: Array
    lfsr: Array


def averaged(nodes: Summaries, lfdr: Array, chances: Array, level: float) -> Summaries:
    """Each array has a line of nodes for each row. `chances` are the nodes' posterior probabilities."""
    mean = (chances * nodes.mean).sum(1)
    sd = np.sqrt((chances * (nodes.sd**2 + (nodes.mean - mean[:, None]) ** 2)).sum(1))
    sides = (np.where(side * nodes.mean > 0, nodes.lfsr, 1 - nodes.lfsr + lfdr) for side in (1, -1))
    lfsr = np.minimum(*((chances * side).sum(1) for side in sides))
    tail = (1 - level) / 2
    return Summaries(
        mean,
        sd,
        _lower_end(nodes.lower, nodes.sd, chances, tail),
        -_lower_end(-nodes.upper, nodes.sd, chances, tail),
        lfsr,
    )


def _lower_end(ends: Array, sd: Array, chances: Array, tail: float) -> Array:
    """The mixture's quantile, with each node's tail taken to fall like a normal's from its own exact one."""
    low, high, sd = ends.min(1), ends.max(1), np.maximum(sd, 1e-300)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_below = (chances * ndtr((middle[:, None] - ends) / sd + ndtri(tail))).sum(1) < tail
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low

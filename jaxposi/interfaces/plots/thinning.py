"""Picks the few rows of a large table that a figure can show."""

import numpy as np

from jaxposi.arrays import Floats, Ints


def one_per_cell(cells: int, *coordinates: Floats) -> Ints:
    """The index of one point in each occupied cell, of a grid with `cells` steps along each axis.

    Unlike a random sample, this keeps every outlier and the whole outline of the cloud.
    """
    size = len(coordinates[0])
    cell = np.zeros(size, np.intp)
    for values in coordinates if size else ():
        # Halving keeps the span of huge values finite.
        offset = values / 2 - values.min() / 2
        cell = cell * cells + (offset / (offset.max() or 1) * (cells - 1)).round().astype(np.intp)
    holder = np.full(cells ** len(coordinates), -1)
    holder[cell] = np.arange(size)
    return holder[holder >= 0]


def evenly_ranked(count: int, *keys: Floats) -> Ints:
    """`count` indices, with repeats if need be, whose rows stand for all rows in a mean."""
    size = len(keys[0])
    order = np.lexsort([key for key in keys if key.min() < key.max()] or [np.arange(size)])
    return order[((np.arange(count) + 0.5) * size / count).astype(np.intp)]

"""Telling a table that holds only hits from a complete one.

Under any prior that peaks at zero, the density of |z| never rises. So a stretch of small |z| with
far fewer rows than the stretch above it shows that rows were removed. Every test here is an exact
binomial test against the flattest such density.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr

from jaxposi.model.rules import threshold_from_p
from jaxposi.numerics.precision import Array

EVIDENCE = 0.001
"""The p-value below which a table is held not to be complete."""

_BINS_PER_UNIT = 500
_LARGEST = 100
_LEAST_CUT = 0.5
_USUAL_P = [0.1, 0.05, 0.01, *(digit * 10.0**-power for power in range(3, 13) for digit in (5, 1))]
_USUAL_CUTS = np.sort([*threshold_from_p(_USUAL_P), 2.0, 3.0])


class Histogram:
    """Counts of |z| in narrow bins, collected batch by batch."""

    def __init__(self) -> None:
        self.edges = np.arange(_LARGEST * _BINS_PER_UNIT + 2) / _BINS_PER_UNIT
        self.counts = np.zeros(len(self.edges) - 1, np.int64)
        self.smallest = np.inf

    def add(self, size: Array) -> None:
        index = (np.minimum(size, _LARGEST) * _BINS_PER_UNIT).astype(int)
        self.counts += np.bincount(index, minlength=len(self.counts))
        self.smallest = min(self.smallest, float(size.min(initial=np.inf)))

    def below(self, size: Array) -> Array:
        """The number of rows in the bins wholly below each size."""
        index = (np.minimum(size, self.edges[-1]) * _BINS_PER_UNIT).astype(int)
        return np.append(0, self.counts.cumsum())[index]

    def ranked(self, rank: Array) -> Array:
        """The lower edge of the bin of the row with this many rows below it."""
        return self.edges[np.searchsorted(self.counts.cumsum(), rank, side="right")]


class Filtering(NamedTuple):
    """What the spread of |z| says about a table.

    Attributes:
        kind: `"hits"` if there is a hole at small |z|, `"partial"` if small |z| is merely too rare.
        cut: The |z| at which rows were cut or thinned, or None if no sharp edge shows.
    """

    kind: Literal["complete", "hits", "partial"]
    cut: float | None = None


def detect_filtering(histogram: Histogram) -> Filtering:
    if not histogram.counts.any():
        return Filtering("complete")
    if _has_hole(histogram):
        cut = estimate_cut(histogram)
        if cut < _LEAST_CUT:  # the hole ends softly, above a few strays
            return Filtering("partial")
        # Rounding explains rows a little short of the cut, but not a third of the way down.
        is_sealed = histogram.below(cut * 2 / 3) <= histogram.counts.sum() // 1000
        return Filtering("hits" if is_sealed else "partial", cut)
    if (edge := _sharpest_edge(histogram, _USUAL_CUTS, EVIDENCE)) is not None:
        return Filtering("partial", edge)
    cuts = np.array([1.0, 2.0, 4.0])
    low, both = histogram.below(cuts), histogram.below(2 * cuts)
    return Filtering("partial" if bdtr(low, both, 0.5).min() < EVIDENCE / len(cuts) else "complete")


def estimate_cut(histogram: Histogram) -> float:
    """The threshold of a table that is known to hold only hits."""
    rows, smallest = histogram.counts.sum(), histogram.smallest
    # Rounding, or a few studies with a laxer cut, can leave some rows below the main edge.
    higher = _USUAL_CUTS[(smallest < _USUAL_CUTS) & (histogram.below(_USUAL_CUTS) <= rows / 4)]
    # That the table was cut is settled, so placing the edge takes less evidence.
    cut = _sharpest_edge(histogram, np.append(smallest, higher), 10 * EVIDENCE)
    if cut is not None and cut > smallest:
        return cut
    # The least |z| lies above the true cut by about the gap between the lowest rows.
    reach = histogram.ranked(min(5, rows - 1)) - smallest + 2 / _BINS_PER_UNIT
    near = _USUAL_CUTS[(smallest >= _USUAL_CUTS) & (smallest - min(reach, 0.5) <= _USUAL_CUTS)]
    commonest = [usual for usual in threshold_from_p([0.05, 5e-8]) if usual in near]
    return float(max(commonest or near, default=smallest))


def _has_hole(histogram: Histogram) -> bool:
    """Whether the lowest rows, one in a hundred aside, lie too high for the rows above them."""
    rows = histogram.counts.sum()
    strays = rows // 100
    floor = histogram.ranked(strays)
    if floor < _LEAST_CUT or floor >= _LARGEST:
        return False
    ranks = (np.array([0.25, 0.5, 0.75, 1]) * (rows - 1)).astype(int)
    tops = histogram.ranked(ranks) + 1 / _BINS_PER_UNIT
    chances = np.where(tops < _LARGEST, bdtr(strays, ranks, floor / tops), 1)
    return bool(chances.min() < EVIDENCE / len(ranks))


def _sharpest_edge(histogram: Histogram, cuts: Array, evidence: float) -> float | None:
    """The cut across which the rows most surely become at least twice as dense."""
    width = 0.2 + cuts / 20
    start, middle, end = (histogram.below(np.maximum(cuts + side * width, 0)) for side in (-1, 0, 1))
    low, high = middle - start, end - middle
    sharp = (2 * low <= high) & (bdtr(low, low + high, 0.5) < evidence)
    # A cluster of correlated rows makes a local jump too, but leaves the stretch below it well filled.
    sharp &= 2 * middle * width <= high * cuts
    # Ranked by a z score, since the p-values underflow on a large table.
    sureness = np.where(sharp, (high - low) / np.sqrt(np.maximum(low + high, 1)), 0)
    return float(cuts[sureness.argmax()]) if sharp.any() else None

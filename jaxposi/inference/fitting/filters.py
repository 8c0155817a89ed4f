"""The ways in which a table may have been filtered, as a fit sees them.

Each gives a row's chance `w(z)` of being listed, and a step function with the same mean under any normal.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, log_ndtr, ndtr, ndtri

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.cells import Cells
from jaxposi.model.rules import Rule, rule_on_side
from jaxposi.model.weighted_rules import BestOf, Steps
from jaxposi.numerics.precision import Array, array_module

# A fitted weight this far from the others, in logs, is as good as zero.
_MOST_LOG_WEIGHT = 12.0
_RIVAL_NODES = 7

StepFunction = tuple[Sequence[Floats | float] | Floats, Sequence[float] | Floats]
"""Increasing cuts on z, and one more weight than cuts. A cut is a number, or has one for each cell."""


@dataclasses.dataclass(frozen=True)
class Filter:
    """`free` holds the numbers that are fitted, each within `free_range`. `contents` is as in `Known`."""

    free: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)

    contents: ClassVar[str] = "hits"
    free_range: ClassVar[tuple[float, float]] = (-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT)

    def steps(self, cells: Cells) -> StepFunction:
        raise NotImplementedError

    def log_weight(self, cells: Cells) -> Floats:
        return np.zeros(())

    def rule(self, se: Array) -> Rule:
        """The same filter, for rows with these standard errors."""
        raise NotImplementedError

    def probability(self, cells: Cells, mean: Floats | float, precision: Floats) -> Floats:
        """The mean of w(z), for a normal z with this mean and 1 / sd. It sums tails, which keep digits."""
        cuts, weights = self.steps(cells)
        total = np.zeros_like(precision)
        own_weight = np.asarray(weights[0])
        for cut, below, above in zip(cuts, weights[:-1], weights[1:], strict=True):
            gap = np.subtract(cut, mean)
            own_weight = np.where(gap < 0, above, own_weight)
            total += ndtr(-abs(gap) * precision) * np.where(gap < 0, below - above, above - below)
        return np.maximum(total + own_weight, 1e-300)


@dataclasses.dataclass(frozen=True)
class Interval(Filter):
    """The interval rule that was given, whose bounds are the cells' `limits`."""

    inside: bool

    def steps(self, cells: Cells) -> StepFunction:
        return cells.limits, (0, 1, 0) if self.inside else (1, 0, 1)


@dataclasses.dataclass(frozen=True)
class Cut(Filter):
    """Only rows with |z| ≥ `z` and |b| ≥ `effect`, on one side or both."""

    side: str
    z: float = 0.0
    effect: float = 0.0

    def thresholds(self, se: Array) -> Array:
        return array_module(se).maximum(self.z, self.effect / se) if self.effect else self.z

    def rule(self, se: Array) -> Rule:
        return rule_on_side(self.side, self.thresholds(se))

    def steps(self, cells: Cells) -> StepFunction:
        cut = self.thresholds(np.exp(cells.log_se))
        if self.side == "both":
            return (-cut, cut), (1, 0, 1)
        return ((cut,), (0, 1)) if self.side == "above" else ((-cut,), (1, 0))


@dataclasses.dataclass(frozen=True)
class Bands(Filter):
    """A weight for each band of z, the same for every row."""

    contents: ClassVar[str] = "partial"

    def bands(self) -> tuple[ArrayLike, ArrayLike]:
        raise NotImplementedError

    def steps(self, cells: Cells | None = None) -> tuple[Floats, Floats]:
        cuts, weights = map(np.array, self.bands())
        return cuts, weights / weights.max()

    def rule(self, se: Array) -> Rule:
        return Steps(*self.steps())

    def log_weight(self, cells: Cells) -> Floats:
        # A row on a cut belongs to the band with the greater weight, as a hit on its threshold does.
        cuts, weights = self.steps()
        own = [weights[np.searchsorted(cuts, cells.z, side)] for side in ("left", "right")]
        return np.log(np.maximum(np.maximum(*own), 1e-300))


@dataclasses.dataclass(frozen=True)
class GivenSteps(Bands):
    """The `Steps` that were given. Without weights, the free numbers are their logs, less the last's."""

    cuts: tuple[float, ...]
    weights: tuple[float, ...] | None

    def bands(self) -> tuple[ArrayLike, ArrayLike]:
        return self.cuts, self.weights or np.exp([*self.free, 0])


@dataclasses.dataclass(frozen=True)
class Leaky(Bands):
    """A cut on |z| that lets some rows through. The first free number is the log of their chance.

    Attributes:
        cut: The cut.
        sign: 1 or -1 if the rows have that sign.
        floor: The |z| below which none gets through.
        is_signed: Whether the other sign occurs too. The second free number is then the log of its chance.
        marginal: The |z| from which rows have a chance of their own, whose log is the last free number.
    """

    cut: float
    sign: int = 0
    floor: float = 0.0
    is_signed: bool = False
    marginal: float | None = None

    free_range = (-_MOST_LOG_WEIGHT, 0.0)

    def bands(self) -> tuple[ArrayLike, ArrayLike]:
        # From each start of |z| outward.
        outward = {0.0: 0.0, self.floor: math.exp(self.free[0]), self.cut: 1.0}
        outward |= {self.marginal: math.exp(self.free[-1])} if self.marginal else {}
        starts, own = np.transpose(sorted(outward.items()))
        other = math.exp(self.free[1]) if self.is_signed else 1.0 - abs(self.sign)
        cuts, weights = (
            np.append(-starts[:0:-1], starts),
            np.append(other * own[::-1], own)[:: self.sign or 1],
        )
        jumps = np.flatnonzero(np.diff(weights)) if np.ptp(weights) else [-1]
        return cuts[jumps], np.append(weights[0], weights[1:][jumps])


@dataclasses.dataclass(frozen=True)
class Rounded(Leaky):
    """A cut that some rows seem to miss by a little."""

    contents = "hits"


@dataclasses.dataclass(frozen=True)
class OneSided(Leaky):
    """A leaky cut that only rows with this `sign` can pass."""

    def bands(self) -> tuple[ArrayLike, ArrayLike]:
        return [self.sign * self.cut], [math.exp(self.free[0]), 1.0][:: self.sign]


@dataclasses.dataclass(frozen=True)
class Best(Filter):
    """Each row beat `tries - 1` null rivals. The free number is their log; without it, see `limits`.

    Attributes:
        side: Whether the largest z, the least, or the largest in size won.
        sign: 1 or -1 if the winners by size were all given that sign.
    """

    side: str
    sign: int = 0

    contents: ClassVar[str] = "winners"
    free_range: ClassVar[tuple[float, float]] = (0.0, 20.0)

    def rivals(self, cells: Cells | None = None) -> Floats:
        return np.exp(self.free[0]) if self.free or cells is None else np.maximum(cells.limits[0] - 1, 1e-9)

    def rule(self, se: Array) -> Rule:
        """A symmetric prior gives the same posteriors whether or not the signs were dropped."""
        return BestOf(1 + self.rivals(), self.side)

    def steps(self, cells: Cells) -> StepFunction:
        """The best rival is a random threshold, so w is a mixture of hard cuts at its quantiles."""
        log_levels, shares = _rival_levels()
        beyond = -np.expm1(np.multiply.outer(log_levels, 1 / self.rivals(cells)))
        cuts = -ndtri(np.clip(beyond / (2 if self.side == "both" else 1), 1e-300, 1 - 1e-16))
        weights = np.append(0, shares.cumsum())
        if self.side == "both" and not self.sign:
            return [*-cuts[::-1], *cuts], [*weights[:0:-1], *weights]
        return (cuts, weights) if self.side == "above" or self.sign > 0 else (-cuts[::-1], weights[::-1])

    def log_weight(self, cells: Cells) -> Floats:
        if self.side == "both":
            return self.rivals(cells) * np.log(np.maximum(erf(abs(cells.z) / np.sqrt(2)), 1e-3))
        return self.rivals(cells) * log_ndtr(cells.z if self.side == "above" else -cells.z)


@functools.cache
def _rival_levels() -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes in the normal score of a probability, as log probabilities; and their weights."""
    scores, weights = np.polynomial.hermite_e.hermegauss(_RIVAL_NODES)
    return log_ndtr(scores), weights / weights.sum()

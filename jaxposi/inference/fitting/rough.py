"""Rows known only roughly, such as an estimate beside `p < .001`.

Such a row has an unknown standard error. It is replaced by a few exact rows, its nodes, which span the
standard errors that it allows, weighted by how usual each is in the rest of the table.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.cells import Cells

NODES = 10
TYPICAL_NODE = 2
"""The node that stands for its row where one will do."""
_KERNELS = 32
FEWEST_EXACT_ROWS = 5
"""With fewer exact rows, nothing is known of the usual standard error."""


class Ranges(NamedTuple):
    """For each row, the range of b and that of |z|. Either b is known, or it is too small to print."""

    least_b: Floats
    most_b: Floats
    least_z: Floats
    most_z: Floats


class Nodes(NamedTuple):
    """A line of `NODES` for each row. Its likelihood is the sum over them of `share` × the density of z."""

    z: Floats
    log_se: Floats
    log_share: Floats

    def chances(self, log_density: Floats) -> tuple[Floats, Floats]:
        """Each node's posterior probability and each row's log likelihood, given the log density of z."""
        terms = self.log_share + log_density
        total = logsumexp(terms, axis=1)
        return np.exp(terms - total[:, None]), total


class UsualErrors(NamedTuple):
    """The law of log se: a logistic kernel at each of some quantiles, and a wide one for what they miss."""

    quantiles: Floats
    bandwidth: float
    scale: float

    @classmethod
    def among(cls, cells: Cells) -> "UsualErrors":
        rows = cells.rows.sum()
        if rows < FEWEST_EXACT_ROWS:
            return cls(np.zeros(1), 1e3, 1e3)
        quantiles = cells.quantile(cells.log_se, (np.arange(_KERNELS) + 0.5) / _KERNELS)
        # A logistic's sd is 1.8 scales. The bandwidth is Silverman's, for no more rows than kernels can show.
        scale = (quantiles.std() + 0.05) / 1.8
        return cls(quantiles, 0.9 * scale * min(rows, _KERNELS**2) ** -0.2, 1.5 * scale)

    @property
    def middle(self) -> float:
        return self.quantiles.mean()

    def log_density(self, log_se: Floats) -> Floats:
        def logistic(gap: Floats, scale: float) -> Floats:
            return -abs(gap) / scale - 2 * np.log1p(np.exp(-abs(gap) / scale)) - np.log(scale)

        # Rough rows are no random sample of the rows, so the wide kernel has a fair share.
        grid = self.middle + self.scale * np.linspace(-6, 6, 241)
        smoothed = logsumexp(
            logistic(grid[:, None] - self.quantiles, self.bandwidth), axis=1, b=1 / len(self.quantiles)
        )
        near = np.interp(log_se, grid, smoothed, -np.inf, -np.inf)
        return np.logaddexp(np.log(0.9) + near, np.log(0.1) + logistic(log_se - self.middle, self.scale))

    def nodes(self, ranges: Ranges) -> Nodes:
        least_b, most_b, least_z, most_z = (column[:, None] for column in ranges)
        is_known, size = least_b == most_b, np.maximum(abs(least_b), abs(most_b))
        stated_z = (least_z + np.minimum(most_z, least_z + 2)) / 2
        with np.errstate(divide="ignore"):
            highest = np.log(size / np.where(is_known, least_z, stated_z))
            lowest = np.where(is_known, np.log(size / most_z), -np.inf)
        # An open end stops where such standard errors become rare, but one to three e-folds from the other.
        usual_low, usual_high = self.middle - 5 * self.scale, self.middle + 5 * self.scale
        open_high = np.minimum(usual_high, np.where(lowest > -np.inf, lowest, np.log(size)) + 3)
        highest = np.where(highest < np.inf, highest, np.maximum(open_high, lowest + 1))
        highest = np.where(is_known, highest, np.minimum(highest, usual_high))
        lowest = np.maximum(lowest, np.clip(usual_low, highest - 3, highest - 1))

        # Nodes crowd towards the least |z|, where its density is highest. An unknown sign takes half each.
        (one, one_weight), (half, half_weight) = (_crowded(count) for count in (NODES, NODES // 2))
        depth = np.where(is_known, one, np.tile(half, 2)) * (highest - lowest)
        width = np.where(is_known, one_weight, np.tile(half_weight, 2)) * (highest - lowest)
        log_se = highest - depth
        z = np.where(is_known, least_b * np.exp(-log_se), stated_z * np.repeat([1, -1], NODES // 2))
        # Where b is what was seen, its density is that of z over se.
        return Nodes(
            z, log_se, np.log(np.maximum(width, 1e-12)) + self.log_density(log_se) - is_known * log_se
        )


def _crowded(count: int) -> tuple[Floats, Floats]:
    """A Gauss-Legendre rule on [0, 1] in the square root of the variable."""
    x, weights = np.polynomial.legendre.leggauss(count)
    return ((x + 1) / 2) ** 2, weights * (x + 1) / 2

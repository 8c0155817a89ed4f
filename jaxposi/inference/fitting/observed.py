"""A table, reduced to what a fit needs."""

import dataclasses
import functools
import math

import numpy as np

from jaxposi.arrays import Bools, Floats
from jaxposi.inference.fitting.cells import Cells, binned, joined, thinning
from jaxposi.inference.fitting.rough import NODES, Nodes
from jaxposi.model.rules import threshold_from_p

_USUAL_P = [0.1, 0.05, 0.01, *(digit * 10.0**-power for power in range(3, 13) for digit in (5, 1))]
USUAL_CUTS = np.sort([*threshold_from_p(_USUAL_P), 2.0, 3.0])
"""The thresholds on |z| at which people cut their tables."""


@dataclasses.dataclass(frozen=True)
class Observed:
    """The rows of a table.

    Attributes:
        exact: The rows whose b and se are known.
        rough: The others. Their `z` and `log_se` are only typical of their nodes.
        nodes: The exact rows that each of those may be.
        least_z: The least |z| of any row, which the mean of a cell would overstate.
        least_b: The same of |b|.
        cuts: The values of |z| that no cell straddles.
        log_unit: The median of log se. Fits work in multiples of it.
    """

    exact: Cells
    rough: Cells
    nodes: Nodes
    least_z: float
    least_b: float
    cuts: Floats
    log_unit: float

    @functools.cached_property
    def typical(self) -> Cells:
        """A cell for each exact cell and each rough row."""
        return joined([self.exact, self.rough])

    @functools.cached_property
    def cells(self) -> Cells:
        """The exact cells, and then the nodes, which share their row equally."""
        nodes = self.rough.take(np.arange(len(self.rough.rows)).repeat(NODES))
        z, log_se = self.nodes.z.ravel(), self.nodes.log_se.ravel()
        return joined([self.exact, nodes._replace(rows=nodes.rows / NODES, z=z, log_se=log_se)])

    @functools.cached_property
    def rows(self) -> float:
        return float(self.typical.rows.sum())

    @property
    def unit(self) -> float:
        return math.exp(self.log_unit)

    @property
    def is_mostly_rough(self) -> bool:
        """Then a sharply peaked account could sit on the rows' nodes, and seem to explain them."""
        return bool(self.exact.rows.sum() < self.rows / 3)

    def share(self, chosen: Bools) -> float:
        """Of the rows, given a flag for each of `typical`."""
        return float(self.typical.rows @ chosen) / self.rows

    def by_precision(self, cells: Cells) -> Cells:
        """Weighted by 1 / (1 + (se / unit)²): precise rows count most, but a few of them cannot decide."""
        return cells._replace(rows=cells.rows / (1 + np.exp(2 * (cells.log_se - self.log_unit))))

    def coarse(self, most: int) -> "Observed":
        """The same table in about `most` cells and as many nodes, without its covariates."""
        kept, rows = thinning(self.rough.rows, self.rough.z, self.rough.log_se, most // NODES * 2)
        exact, rough = (
            cells._replace(covariates=cells.covariates[:0])
            for cells in (self.exact, self.rough.take(kept)._replace(rows=rows))
        )
        nodes = Nodes(*(field[kept] for field in self.nodes))
        return dataclasses.replace(self, exact=binned(exact, self.cuts, most), rough=rough, nodes=nodes)

    def unweighted(self) -> "Observed":
        """Thinned rows, counted for no more than a plain sample that is as informative."""
        rows = self.typical.rows
        exact, rough = (
            cells._replace(rows=cells.rows * rows.sum() / (rows @ rows)) for cells in (self.exact, self.rough)
        )
        return dataclasses.replace(self, exact=exact, rough=rough)

    def log_likelihood(self, log_density: Floats) -> tuple[float, Floats]:
        """Given the log density of z at each of `cells`; and how many rows each is then expected to hold."""
        exact = len(self.exact.rows)
        total = float(self.exact.rows @ log_density[:exact])
        if not len(self.rough.rows):
            return total, self.exact.rows
        chances, of_rough = self.nodes.chances(log_density[exact:].reshape(-1, NODES))
        counts = np.append(self.exact.rows, chances * self.rough.rows[:, None])
        return total + float(self.rough.rows @ of_rough), counts

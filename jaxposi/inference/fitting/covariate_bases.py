"""The shapes that a covariate's effect may take."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.cells import Cells
from jaxposi.model.covariates import Term

# Rarer levels, and those past the commonest few hundred, share the prior of the rest.
_FEWEST_ROWS, _MOST_LEVELS = 3, 300
_KNOT_SCORES = np.linspace(-3, 3, 11)


class Basis(NamedTuple):
    """An effect has a value at each knot or level.

    Attributes:
        name: The covariate's.
        levels: Its levels, or None if it is numeric.
        knots: Its knots, if it is.
        to_cells: The sparse matrix that takes the values to the cells.
        shapes: Matrices whose columns span the values. Each one's coefficients are shrunk together.
    """

    name: str
    levels: tuple[str, ...] | None
    knots: Floats | None
    to_cells: sparse.csr_array
    shapes: list[Floats]

    def term(self, locs: Floats, log_scales: Floats) -> Term:
        return Term(self.name, self.levels, self.knots, locs, log_scales)


def basis(name: str, codes: dict[str, int] | None, values: Floats, cells: Cells) -> Basis:
    return _numeric(name, values, cells) if codes is None else _categorical(name, codes, values, cells)


def _categorical(name: str, codes: dict[str, int], values: Floats, cells: Cells) -> Basis:
    own = values.astype(int)
    rows = np.bincount(own, cells.rows, len(codes))
    common = sorted(
        (level for level in codes if rows[codes[level]] >= _FEWEST_ROWS),
        key=lambda level: (-rows[codes[level]], level),
    )
    levels = tuple(sorted(common[:_MOST_LEVELS]))
    position = np.full(len(codes), -1)
    position[[codes[level] for level in levels]] = np.arange(len(levels))
    held = np.flatnonzero(position[own] >= 0)
    to_cells = sparse.csr_array((np.ones(len(held)), (held, position[own[held]])), (len(values), len(levels)))
    return Basis(name, levels, None, to_cells, [np.eye(len(levels))] if len(codes) > 1 and levels else [])


def _numeric(name: str, values: Floats, cells: Cells) -> Basis:
    """A trend in the value, a trend in its rank for skewed covariates, and any bends beside those."""
    held = np.flatnonzero(~np.isnan(values))
    finite = np.flatnonzero(np.isfinite(values))
    knots = np.unique(values[finite])
    if len(knots) < 2:
        return Basis(name, None, np.zeros(1), sparse.csr_array((len(values), 1)), [])
    if len(knots) > len(_KNOT_SCORES):
        knots = np.unique(cells.take(finite).quantile(values[finite], ndtr(_KNOT_SCORES)))
    place = np.interp(values[held], knots, np.arange(len(knots)))
    left = np.minimum(place.astype(int), len(knots) - 2)
    entries = np.append(left + 1 - place, place - left), (np.tile(held, 2), np.append(left, left + 1))
    to_cells = sparse.csr_array(entries, (len(values), len(knots)))
    shares = cells.rows @ to_cells / cells.rows[held].sum()
    trends = [trend - shares @ trend for trend in (knots / abs(knots).max(), np.arange(len(knots)))]
    shapes = [(trend / np.sqrt(shares @ trend**2))[:, None] for trend in trends]
    return Basis(
        name, None, knots, to_cells, [*shapes, np.eye(len(knots)) - shares] if len(knots) > 2 else shapes[:1]
    )

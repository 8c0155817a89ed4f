"""A prior whose centre and scale move with covariates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxposi.model.affine import Affine
from jaxposi.model.families import NormalMixture
from jaxposi.model.frame_columns import Labels, is_frame, is_missing_cell, named_columns, read_column
from jaxposi.model.priors import Prior, parameter
from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static


class Categories(NamedTuple):
    """A categorical column: each row's position among the levels. A missing value is the level `""`."""

    levels: list[str]
    codes: Array


Columns = dict[str, Array | Categories]


def as_columns(covariates: Any) -> Columns:
    """From a data frame, a dict of columns, a matrix or one column. Those without names go by position."""
    if is_frame(covariates):
        named = dict(named_columns(covariates))
    elif isinstance(covariates, Mapping):
        named = dict(covariates)
    elif np.ndim(covariates) == 2:
        named = dict(enumerate(np.asarray(covariates, None if hasattr(covariates, "dtype") else object).T))
    else:
        named = {getattr(covariates, "name", None) or 0: covariates}
    if not named:
        raise ValueError("covariates has no columns")
    return {str(name): _as_column(column, str(name)) for name, column in named.items()}


def _as_column(column: Any, name: str) -> Array | Categories:
    if isinstance(column, Categories):
        return column
    read = read_column(column, f"the covariate {name!r}")
    if not isinstance(read, Labels):
        return read
    positions: dict[str, int] = {}
    merged = [positions.setdefault(level_name(level), len(positions)) for level in read.levels]
    return Categories(list(positions), np.array(merged, int)[read.codes])


def level_name(cell: Any) -> str:
    """The same text for a label whether it came from a file or from Python."""
    if is_missing_cell(cell) or cell in ("nan", "<NA>", "NaT"):
        return ""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    return text.lower() if text.lower() in ("true", "false") else text


class Term(Pytree):
    """What one covariate adds to the centre and to the log of the scale.

    There is a value for each of the `levels` of a categorical covariate, and any other level adds nothing.
    A numeric one has a value at each of its `knots`, a line between them, and no change beyond them.
    A missing number adds nothing.
    """

    name: str = static()
    levels: tuple[str, ...] | None = static()
    knots: Array
    locs: Array
    log_scales: Array

    def __post_init__(self) -> None:
        self._set(**{name: parameter(getattr(self, name), name, 1) for name in ("locs", "log_scales")})
        if self.levels is None:
            self._set(knots=parameter(self.knots, "knots", 1))
        else:
            self._set(levels=tuple(self.levels))
        places = self.knots if self.levels is None else self.levels
        if not self.locs.shape == self.log_scales.shape == (len(places),):
            raise ValueError(f"the covariate {self.name!r} needs a value at each of its knots or levels")

    def effects(self, column: Array | Categories) -> tuple[Array, ...]:
        if self.levels is None:
            if isinstance(column, Categories):
                raise ValueError(f"the covariate {self.name!r} was fitted as a number, but holds labels")
            found = (np.interp(column, self.knots, values) for values in (self.locs, self.log_scales))
            return tuple(np.where(np.isnan(column), 0, values) for values in found)
        if not isinstance(column, Categories):
            numbers, codes = np.unique(column, return_inverse=True)
            column = Categories([level_name(number) for number in numbers.tolist()], codes)
        positions = {level: position for position, level in enumerate(self.levels)}
        index = np.array([positions.get(level, -1) for level in column.levels], int)[column.codes]
        return tuple(np.append(values, 0)[index] for values in (self.locs, self.log_scales))


class CovariatePrior(Prior):
    """What `fit` returns when it is given covariates. `given` turns it into the prior of some rows.

    Attributes:
        mixture: The law of an effect less its centre, in a row whose covariates add nothing.
        center: The centre of such a row.
        terms: What each covariate adds.
    """

    mixture: NormalMixture
    center: Array
    terms: tuple[Term, ...]

    def _convert(self) -> None:
        if not isinstance(self.mixture, NormalMixture) or not self.terms:
            raise ValueError("a prior with covariates needs a NormalMixture and a term for each covariate")
        self._set(center=parameter(self.center, "center", 0), terms=tuple(self.terms))

    def check_usable(self) -> None:
        names = ", ".join(term.name for term in self.terms)
        raise ValueError(f"this prior depends on covariates ({names}): use prior.given(covariates)")

    def given(self, covariates: Any) -> Affine:
        """The prior of rows with these covariates, be they the fitted rows or new ones.

        Args:
            covariates: As for `fit`. Columns are matched by name, or by position if they have no names.
        """
        columns, names = as_columns(covariates), [term.name for term in self.terms]
        by_position = [str(position) for position in range(len(names))]
        if len(columns) == len(names) and by_position in (list(columns), names):
            columns = dict(zip(names, columns.values(), strict=True))
        if missing := [name for name in names if name not in columns]:
            raise ValueError(
                f"covariates lacks {', '.join(map(repr, missing))}, which the prior was fitted with"
            )
        effects = {term.name: term.effects(columns[term.name]) for term in self.terms}
        broadcast_shape(**{name: locs for name, (locs, _) in effects.items()})
        locs, log_scales = zip(*effects.values(), strict=True)
        moves_centre = any(term.locs.any() for term in self.terms)
        return Affine(self.mixture, self.center + (sum(locs) if moves_centre else 0), np.exp(sum(log_scales)))

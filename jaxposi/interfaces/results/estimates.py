"""Each row's estimate and standard error, or the reason that it has none."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxposi.interfaces.results.fields import Fields
from jaxposi.interfaces.results.notes import Note
from jaxposi.interfaces.results.pvalues import tell_z, z_from_log_p
from jaxposi.interfaces.results.recipe import find_recipe
from jaxposi.interfaces.results.rough import Rough, RoughReader
from jaxposi.interfaces.results.student import find_widening
from jaxposi.interfaces.tables.numbers import Floats
from jaxposi.interfaces.tables.table import Table


class Estimates(NamedTuple):
    """A batch of rows. `b` and `se` mean something only where `note` is zero.

    `rough` has the ranges of the rows whose note is `Note.ROUGH`, if there are any.
    """

    b: Floats
    se: Floats
    log_p: Floats | None
    note: NDArray[np.int8]
    rough: Rough | None = None

    def finest_size(self) -> Floats:
        """Each usable row's |z|, from its p-value where that agrees.

        A table is cut on p, which it prints with more digits than b and se.
        """
        rows = self.note == Note.NONE
        size = abs(self.b[rows] / self.se[rows])
        if self.log_p is None:
            return size
        from_p = z_from_log_p(self.log_p[rows])
        return np.where(abs(from_p - size) < size / 3, from_p, size)


class EstimateReader:
    """Settles on a reading of the table from its first rows, and applies that to each batch.

    Args:
        table: The table.
        sample: Its first rows.
        named: The columns that the user named, by role.
        df: The degrees of freedom that the user gave, if any.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, table: Table, sample: pa.RecordBatch, named: Mapping[str, str], df: float | None
    ) -> None:
        self.fields = Fields(sample, named, needs_df=df is None)
        values = self.fields.values(dict(enumerate(sample.columns)))
        self._recipe = find_recipe(self.fields, values, df)
        b, se = self._recipe.apply(values)
        size = abs(b / se)
        self._widening = find_widening(self.fields, values, size, df)
        self._p_tells_z = "log_p" in values and tell_z(values["log_p"], size)
        self._rough = RoughReader(table, sample, self.fields, self._recipe.is_ratio)

    @np.errstate(all="ignore")
    def read(self, columns: Mapping[int, pa.Array]) -> Estimates:
        """`columns` holds, by position, at least the columns of `self.fields`."""
        values = self.fields.values(columns)
        b, plain_se = self._recipe.apply(values)
        size = abs(b / plain_se)
        se = plain_se * self._widening.factor(size, values) if self._widening else plain_se
        problems = {
            Note.COVARIATE: self.fields.is_covariate(columns),
            Note.NO_ESTIMATE: np.isnan(b),
            Note.BAD_ESTIMATE: np.isinf(b),
            Note.NO_SE: np.isnan(plain_se),
            Note.BAD_SE: ~(plain_se > 0) | np.isinf(plain_se) | np.isinf(size),
            Note.NO_DF: ~np.isfinite(se),
        }
        note = np.select(list(problems.values()), list(problems), 0).astype(np.int8)
        rough = None
        if self.fields.source in ("p", "log10p"):
            lacks_se = np.flatnonzero((note == Note.NO_SE) | (note == Note.BAD_SE))
            if rough := self._rough.read(columns, values, b, lacks_se):
                note[rough.rows] = Note.ROUGH
        return Estimates(b, se, values["log_p"] if self._p_tells_z else None, note, rough)

    def describe(self) -> list[str]:
        """The reading, in plain words."""
        return self._recipe.describe() + ([self._widening.describe()] if self._widening else [])

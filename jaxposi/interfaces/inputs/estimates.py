"""Each row's estimate and standard error, or the reason that it has none."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.choice import choose_reading
from jaxposi.interfaces.inputs.columns import Column, Fields
from jaxposi.interfaces.inputs.corrections import find_exact_test, find_widening
from jaxposi.interfaces.inputs.evidence import Evidence
from jaxposi.interfaces.inputs.main_test import find_main_test
from jaxposi.interfaces.inputs.rough import Rough, RoughReader
from jaxposi.interfaces.inputs.sample import Sample
from jaxposi.interfaces.inputs.z_values import find_floor, has_few_decimals, z_from_log_p
from jaxposi.interfaces.tables.cells import ends_in_total
from jaxposi.interfaces.tables.table import Table
from jaxposi.model.rules import is_usable


class Note(enum.IntEnum):
    """Why a row has no result, or only a rough one."""

    NONE = 0
    COVARIATE = enum.auto()
    TOTALS = enum.auto()
    NO_ESTIMATE = enum.auto()
    BAD_ESTIMATE = enum.auto()
    NO_SE = enum.auto()
    ZERO_SE = enum.auto()
    BAD_SE = enum.auto()
    ROUGH = enum.auto()
    NO_DF = enum.auto()
    NO_THRESHOLD = enum.auto()
    NOT_SELECTED = enum.auto()
    NO_POSTERIOR = enum.auto()


NOTES = {
    Note.NONE: "",
    Note.COVARIATE: "covariate or other test",
    Note.TOTALS: "row of totals",
    Note.NO_ESTIMATE: "estimate is missing or not a number",
    Note.BAD_ESTIMATE: "estimate is infinite",
    Note.NO_SE: "standard error is missing or not a number",
    Note.ZERO_SE: "standard error is 0 as printed, so this may be the strongest hit",
    Note.BAD_SE: "standard error is not positive and finite",
    Note.ROUGH: "known only roughly, so se is estimated; at p = 0 or a bound, it may be the strongest hit",
    Note.NO_DF: "degrees of freedom are missing or not positive",
    Note.NO_THRESHOLD: "threshold is missing or not a number",
    Note.NOT_SELECTED: "not selected",
    Note.NO_POSTERIOR: "no proper posterior",
}


class Estimates(NamedTuple):
    """A batch of rows. `b` and `se` mean something only where `note` is zero.

    `rough` has the ranges of the rows whose note is `Note.ROUGH`, if there are any.
    """

    b: Floats
    se: Floats
    log_p: Floats | None
    note: NDArray[np.int8]
    rough: Rough | None = None

    def finest_abs_z(self) -> Floats:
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
        if len(sample) > 1 and ends_in_total(sample.column(0)):
            sample = sample[:-1]
        self._test = find_main_test(sample)
        if self._test:
            sample = sample.filter(self._test.rows(dict(enumerate(sample.columns))))
        evidence = Evidence(Sample(sample, named), df)
        choice = choose_reading(evidence)
        self._reading, self._p, self._remarks = choice.reading, choice.p, choice.remarks
        self._widening = find_widening(evidence, choice, df)
        self._exact = find_exact_test(choice, self._widening, df)

        needed = [self._p, self._widening and self._widening.df, self._test and self._test.column]
        columns = [*self._reading.columns, *(column for column in needed if isinstance(column, Column))]
        self.fields = Fields(list(dict.fromkeys(columns)), evidence.sample.fields.decimal_mark)

        self._floor, self._p_tells_z, self._rough = np.nan, False, None
        if self._p:
            values = self.fields.values(dict(enumerate(sample.columns)))
            log_p = values[self._p.position]
            self._floor = find_floor(log_p, abs(np.divide(*self._reading.apply(values))))
            self._p_tells_z = not has_few_decimals(log_p[log_p < np.inf]).all()
            if self._reading.effect and not self._reading.source.has_units:
                self._rough = RoughReader(table, sample, self.fields, self._reading.effect, self._p)

    @np.errstate(all="ignore")
    def read(self, columns: Mapping[int, pa.Array]) -> Estimates:
        """`columns` holds, by position, at least the columns of `self.fields`."""
        values = self.fields.values(columns)
        log_p = values[self._p.position] if self._p else None
        is_covariate = ~self._test.rows(columns) if self._test else np.array(False)
        b, plain_se = self._reading.apply(
            values, self._widening.degrees(values) if self._widening else np.inf
        )
        size, se = abs(b / plain_se), plain_se
        if self._p and log_p is not None and (self._widening or self._exact):
            values[self._p.position] = np.where((log_p == self._floor) | is_covariate, np.nan, log_p)
        if self._widening:
            se = se * self._widening.factor(size, values)
        if self._exact:
            se = self._exact.correct(b, se, values)
        problems = {
            Note.COVARIATE: is_covariate,
            Note.NO_ESTIMATE: np.isnan(b),
            Note.BAD_ESTIMATE: np.isinf(b),
            Note.NO_SE: np.isnan(plain_se),
            Note.ZERO_SE: np.isinf(size) & (plain_se >= 0),
            Note.BAD_SE: ~is_usable(plain_se),
            Note.NO_DF: ~is_usable(se),
        }
        note = np.select(list(problems.values()), list(problems), 0).astype(np.int8)
        rough = None
        if self._rough and log_p is not None:
            lacks_se = np.flatnonzero(np.isin(note, (Note.NO_SE, Note.ZERO_SE, Note.BAD_SE)))
            if rough := self._rough.read(columns, log_p, b, lacks_se):
                note[rough.rows] = Note.ROUGH
        return Estimates(b, se, log_p if self._p_tells_z else None, note, rough)

    @property
    def has_effects(self) -> bool:
        """False if the table has only a test statistic, which then stands for the estimate."""
        return bool(self._reading.effect or self._reading.statistic)

    def as_printed(self, b: Floats) -> Floats:
        """Estimates on the table's own scale."""
        return np.exp(b) if self._reading.effect and self._reading.effect.is_ratio else b

    def describe(self) -> list[str]:
        """The reading, in plain words."""
        corrections = [self._widening, self._exact if self._exact and self._exact.was_used else None]
        return [*self._reading.describe(), *self._remarks, *(c.describe() for c in corrections if c)]

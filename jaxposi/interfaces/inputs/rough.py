"""Rows whose standard error must come from a p-value, and whose printed digits give only a range."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.arrays import Floats, Ints
from jaxposi.inference.fitting.rough import Ranges
from jaxposi.interfaces.inputs.columns import Column, Fields
from jaxposi.interfaces.inputs.readings import Effect
from jaxposi.interfaces.inputs.z_values import z_from_log_p
from jaxposi.interfaces.tables.numbers import half_digit, split_bounds
from jaxposi.interfaces.tables.table import Table

# Programs that drop trailing zeros print 0 or 0.0, so a cell's own digits count only if they are finer.
_BARE = 0.01
_FIXED_ZERO = r"[.,]00+\s*$"


class Rough(NamedTuple):
    """The positions in a batch of the rows that are known only roughly, and their ranges."""

    rows: Ints
    ranges: Ranges


class RoughReader:
    """Finds the ranges of rows with p printed as a bound, 0 or 1, or with an estimate printed as zero."""

    def __init__(
        self, table: Table, sample: pa.RecordBatch, fields: Fields, effect: Effect, p: Column
    ) -> None:
        self._table, self._fields, self._p = table, fields, p
        self._effect, self._is_ratio = effect
        self._sample = sample[:2000]

    def read(self, columns: Mapping[int, pa.Array], log_p: Floats, b: Floats, rows: Ints) -> Rough | None:
        """`rows` have a finite estimate `b`, but no standard error."""
        if not len(rows):
            return None
        least_p, most_p = self._log_p_range(columns[self._p.position].take(rows), log_p[rows])
        half = np.where(
            b[rows] == 0, self._half_digit(columns[self._effect.position].take(rows), self._effect), 0
        )
        below, above = (np.log1p(-half), np.log1p(half)) if self._is_ratio else (-half, half)
        ranges = Ranges(b[rows] + below, b[rows] + above, z_from_log_p(most_p), z_from_log_p(least_p))
        known = np.isfinite(ranges.least_z) & (ranges.most_z > 0)
        return Rough(rows[known], Ranges._make(end[known] for end in ranges)) if known.any() else None

    def _log_p_range(self, cells: pa.Array, log_p: Floats) -> tuple[Floats, Floats]:
        half = self._half_digit(cells, self._p)
        if self._p.role == "log10p":
            return np.where(log_p == 0, -half * np.log(10), log_p), log_p
        side, number = split_bounds(cells)
        bound = self._fields.read(number, self._p)
        is_zero = log_p == -np.inf
        least = np.select([side < 0, side > 0, log_p == 0], [-np.inf, bound, np.log1p(-half)], log_p)
        most = np.select([side < 0, side > 0, is_zero], [bound, 0, np.log(half)], log_p)
        is_fixed = pc.match_substring_regex(cells.cast(pa.string()), _FIXED_ZERO).fill_null(False)
        if (is_bare := is_zero & ~is_fixed.to_numpy(zero_copy_only=False)).any():
            most[is_bare] = self._least_log_p
        return least, most

    def _half_digit(self, cells: pa.Array, column: Column) -> Floats:
        """Half of each cell's last digit, or of the column's usual one if zeros may have been dropped."""
        own, others = (
            half_digit(c, self._fields.decimal_mark) for c in (cells, self._sample[column.position])
        )
        others = others[np.isfinite(others)]
        usual = np.quantile(others, 0.25, method="lower") if len(others) else np.inf
        return np.where(own < _BARE, own, np.minimum(own, usual))

    @cached_property
    def _least_log_p(self) -> float:
        """Of the whole column, so that the order of the rows does not matter. Few tables need this pass."""
        logs = (
            self._fields.read(batch.column(0), self._p) for batch in self._table.batches([self._p.position])
        )
        return min(log_p[log_p > -np.inf].min(initial=0) for log_p in logs)

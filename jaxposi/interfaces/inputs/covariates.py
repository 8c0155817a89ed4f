"""Columns that are read as covariates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.interfaces.tables.numbers import is_missing, numbers
from jaxposi.model.covariates import Categories, Columns, level_name

# A few cells like "<LOD" do not turn a measurement into labels.
_MOST_LABELS_AMONG_NUMBERS = 0.05


class Covariate(NamedTuple):
    name: str
    position: int
    is_numeric: bool | None = None
    """None until the cells have decided."""

    def settled(self, sample: pa.RecordBatch, decimal_mark: str | None) -> "Covariate":
        if self.is_numeric is not None:
            return self
        cells = sample.column(self.position)
        filled = len(cells) - is_missing(cells.cast(pa.string())).true_count
        unread = filled - (~np.isnan(numbers(cells, self.name, decimal_mark))).sum()
        is_numeric = not pa.types.is_dictionary(cells.type) and unread <= _MOST_LABELS_AMONG_NUMBERS * filled
        return self._replace(is_numeric=bool(is_numeric))


def read_covariates(
    covariates: list[Covariate], columns: Mapping[int, pa.Array], decimal_mark: str | None
) -> Columns:
    return {
        name: numbers(columns[position], name, decimal_mark) if is_numeric else read_labels(columns[position])
        for name, position, is_numeric in covariates
    }


def read_labels(cells: pa.Array) -> Categories:
    coded = pc.dictionary_encode(cells.cast(pa.string()).fill_null(""))
    return Categories([level_name(level) for level in coded.dictionary.to_pylist()], coded.indices.to_numpy())

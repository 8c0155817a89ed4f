"""The s-values of a table of any length, in bounded memory."""

from collections.abc import Iterable

import numpy as np

from jaxposi.arrays import Floats, Ints
from jaxposi.inference.posteriors.lists import running_mean

_MOST_EXACT_ROWS = 2**20
# Beyond that, rates are counted in bins of log(1 - log lfsr), which are 0.01% wide at an lfsr of 0.05.
_BINS_PER_UNIT, _BINS = 2**15, 7 * 2**15


def _bin(lfsr: Floats) -> Ints:
    return (np.log1p(-np.log(np.fmax(lfsr, 1e-320))) * _BINS_PER_UNIT).astype(np.int32)


class SValues:
    """The s-value of any lfsr, given those of all the rows, in any number of parts."""

    def __init__(self, parts: Iterable[Floats]) -> None:
        kept: list[Floats] = []
        totals, rows = np.zeros((2, _BINS)), 0
        for part in parts:
            part = part[~np.isnan(part)]
            index, rows = _bin(part), rows + len(part)
            totals += np.bincount(index, part, _BINS), np.bincount(index, None, _BINS)
            kept = [*kept, part] if rows <= _MOST_EXACT_ROWS else []
        self._exact = None
        if kept and rows:
            rates = np.sort(np.concatenate(kept))
            self._exact = rates, running_mean(rates, None)
        sums, counts = totals[:, ::-1].cumsum(1)[:, ::-1]
        self._by_bin = sums / np.maximum(counts, 1)

    def of(self, lfsr: Floats) -> Floats:
        values = np.interp(lfsr, *self._exact) if self._exact else np.minimum(self._by_bin[_bin(lfsr)], lfsr)
        return np.where(np.isnan(lfsr), np.nan, values)

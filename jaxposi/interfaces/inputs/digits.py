"""How far rounding can have moved a number. Trailing zeros do not count, since programs add and drop them."""

from typing import NamedTuple

import numpy as np

from jaxposi.arrays import Floats

_DIGITS = 6
_LAST_PLACE = np.ones(10**_DIGITS + 1, np.int32)
for _place in 10 ** np.arange(1, _DIGITS + 1):
    _LAST_PLACE[::_place] = _place


class Sizes(NamedTuple):
    """Each row's |z| as printed, and the least and the most that the digits allow."""

    value: Floats
    least: Floats
    most: Floats

    def gap(self, other: "Sizes") -> Floats:
        """The distance between the two ranges, which is zero where they overlap."""
        return np.maximum(np.maximum(self.least - other.most, other.least - self.most), 0)


def rounding(values: Floats) -> Floats:
    """Half a unit in the last digit that is not zero, or in the sixth if there are more."""
    unit = 10 ** (np.floor(np.log10(abs(values))) - _DIGITS + 1)
    units = abs(values) / unit
    whole = np.rint(units)
    is_short = (abs(units - whole) < 1e-6) & (whole < len(_LAST_PLACE))
    half = np.minimum(0.5 * unit * _LAST_PLACE[np.where(is_short, whole, 1).astype(np.intp)], 0.5)
    if (values == 0).any():  # a zero shows no digits, so it gets the usual ones
        others = half[half > 0]
        half[values == 0] = np.median(others) if len(others) else 0.5
    return half

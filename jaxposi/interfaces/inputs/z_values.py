"""The |z| of a p-value or of a t statistic, and the range that its printed digits allow."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, ndtri_exp, stdtr, stdtrit

from jaxposi.arrays import Bools, Floats

_UNDERFLOW = np.log(1e-300)
# For each whole number of up to six digits, the place of its last digit that is not zero.
_DIGITS = 6
_LAST_PLACE = np.ones(10**_DIGITS + 1, np.int32)
for _place in 10 ** np.arange(1, _DIGITS + 1):
    _LAST_PLACE[::_place] = _place


class ZRange(NamedTuple):
    """Each row's |z| as printed, and the least and the most that the digits allow."""

    value: Floats
    least: Floats
    most: Floats

    def gap(self, other: "ZRange") -> Floats:
        """The distance between the two ranges, which is zero where they overlap."""
        return np.maximum(np.maximum(self.least - other.most, other.least - self.most), 0)


def rounding(values: Floats) -> Floats:
    """How far rounding can have moved each number: half a unit in its last digit, or in the sixth.

    Trailing zeros do not count, since programs add and drop them.
    """
    unit = 10 ** (np.floor(np.log10(abs(values))) - _DIGITS + 1)
    units = abs(values) / unit
    whole = np.rint(units)
    is_short = (abs(units - whole) < 1e-6) & (whole < len(_LAST_PLACE))
    half = np.minimum(0.5 * unit * _LAST_PLACE[np.where(is_short, whole, 1).astype(np.intp)], 0.5)
    if (values == 0).any():  # a zero shows no digits, so it gets the usual ones
        others = half[half > 0]
        half[values == 0] = np.median(others) if len(others) else 0.5
    return half


def z_from_log_p(log_p: Floats) -> Floats:
    """The |z| of a two-sided p-value."""
    return 0 - ndtri_exp(log_p - np.log(2))


def z_range_of_p(log_p: Floats, *, is_log: bool) -> ZRange:
    """`is_log` says that the table printed -log10 p."""
    return ZRange._make(map(z_from_log_p, _log_p_range(log_p, is_log)))


def z_range_of_one_sided_p(log_p: Floats) -> ZRange:
    """Whichever the side."""
    value, *ends = (abs(ndtri_exp(end)) for end in _log_p_range(log_p, False))
    return ZRange(value, np.minimum(*ends), np.maximum(*ends))


def _log_p_range(log_p: Floats, is_log: bool) -> tuple[Floats, Floats, Floats]:
    """As printed, at most and at least. No one prints p to one decimal, so zeros were dropped from 0.5."""
    if is_log:
        half = np.minimum(rounding(log_p / np.log(10)), 0.05) * np.log(10)
        return log_p, np.minimum(log_p + half, 0), log_p - half
    p = np.exp(np.maximum(log_p, _UNDERFLOW))
    share = np.minimum(rounding(p), 0.005) / p
    return log_p, np.minimum(log_p + np.log1p(share), 0), log_p + np.log1p(-share)


def find_floor(log_p: Floats, size: Floats) -> float:
    """The log of a p-value that stands for any smaller one, or NaN.

    It is the least, and either a power of ten or shared by rows of unlike |z|.
    """
    least = log_p[log_p > -np.inf].min(initial=0)
    sizes, digits = size[(log_p == least) & np.isfinite(size)], least / np.log(10)
    is_shared = len(sizes) and sizes.max() > 1.1 * sizes.min()
    return float(least) if is_shared or (digits < -2.5 and abs(digits - round(digits)) < 1e-9) else np.nan


def has_few_decimals(log_p: Floats) -> Bools:
    p = np.exp(log_p)
    return abs(p - p.round(3)) <= 1e-9 * p


def critical_value(df: Floats | float) -> Floats:
    """The half width of a 95% interval, in standard errors."""
    return np.where(df == np.inf, ndtri(0.975), stdtrit(df, 0.975))


def z_from_t(size: Floats, df: Floats | float) -> Floats:
    """The |z| with the same p-value as this |t|."""
    tail = stdtr(df, -size)
    return np.where(tail < 1e-300, approximate_z_from_t(size, df), 0 - ndtri_exp(np.log(tail)))


def approximate_z_from_t(size: Floats, df: Floats | float) -> Floats:
    """Wallace's (1959) approximation, which is quick and does not underflow."""
    z = (8 * df + 1) / (8 * df + 3) * np.sqrt(df * np.log1p(size * size / df))
    return np.where(df == np.inf, size, z)


def could_be_t(size: Floats, z: Floats) -> Bools:
    """Whether some df of about one or more gives this |t| the p-value of this |z|."""
    cauchy = 0 - ndtri_exp(np.log(np.arctan(1 / size) / np.pi))
    return (z < size) & (z >= 0.99 * cauchy)

"""What a table's p-values say about z."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri_exp

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.digits import Sizes, rounding

_UNDERFLOW = np.log(1e-300)


def z_from_log_p(log_p: Floats) -> Floats:
    """The |z| of a two-sided p-value."""
    return 0 - ndtri_exp(log_p - np.log(2))


def sizes_of_p(log_p: Floats, *, is_log: bool) -> Sizes:
    """`is_log` says that the table printed -log10 p."""
    return Sizes._make(map(z_from_log_p, _log_p_range(log_p, is_log)))


def sizes_of_one_sided_p(log_p: Floats) -> Sizes:
    """Whichever the side."""
    value, *ends = (abs(ndtri_exp(end)) for end in _log_p_range(log_p, False))
    return Sizes(value, np.minimum(*ends), np.maximum(*ends))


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


def has_few_decimals(log_p: Floats) -> NDArray[np.bool_]:
    p = np.exp(log_p)
    return abs(p - p.round(3)) <= 1e-9 * p

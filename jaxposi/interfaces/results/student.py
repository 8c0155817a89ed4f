"""Turning t statistics into the z that has the same p-value."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri_exp, stdtr

from jaxposi.interfaces.tables.cells import Floats

_SAMPLE = 500
_MOST_DF = 1e4


def z_from_log_p(log_p: Floats) -> Floats:
    """The |z| of a two-sided p-value."""
    return 0 - ndtri_exp(log_p - np.log(2))


def z_from_t(size: Floats, df: Floats | float) -> Floats:
    """The |z| with the same p-value as this |t|."""
    with np.errstate(all="ignore"):
        tail = stdtr(df, -size)
        z = 0 - ndtri_exp(np.log(tail))
        # Wallace's approximation, where the tail underflows.
        return np.where(tail < 1e-300, np.sqrt((df - 0.5) * np.log1p(size * size / df)), z)


def could_be_t(size: Floats, z: Floats) -> NDArray[np.bool_]:
    """Whether some df of about one or more gives this |t| the p-value of this |z|."""
    with np.errstate(divide="ignore", invalid="ignore"):
        cauchy = 0 - ndtri_exp(np.log(np.arctan(1 / size) / np.pi))
    return (z < size) & (z >= 0.99 * cauchy)


def implied_df(size: Floats, z: Floats) -> float:
    """The typical degrees of freedom, given each |t| and the |z| of its p-value.

    Infinite if the p-values are a normal test's, or do not belong to these statistics.
    """
    rows = np.flatnonzero(np.isfinite(size) & np.isfinite(z) & (z > 0))
    # t and z part ways as they grow, so large rows tell the most. The very largest p may be capped.
    rows = rows[np.argsort(-size[rows])][: max(len(rows) // 3, 5)]
    rows = rows[:: len(rows) // _SAMPLE + 1]
    size, z = size[rows], z[rows]
    if not len(rows) or could_be_t(size, z).mean() < 0.8:
        return np.inf
    low, high = np.zeros_like(size), np.full_like(size, np.log(10 * _MOST_DF))
    for _ in range(40):
        middle = (low + high) / 2
        too_few = z_from_t(size, np.exp(middle)) < z
        low, high = np.where(too_few, middle, low), np.where(too_few, high, middle)
    df = float(np.exp(np.median(low)))
    return df if df < _MOST_DF else np.inf

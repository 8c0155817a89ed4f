"""The z that has the same p-value as a t statistic."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, ndtri_exp, stdtr, stdtrit

from jaxposi.arrays import Floats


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


def could_be_t(size: Floats, z: Floats) -> NDArray[np.bool_]:
    """Whether some df of about one or more gives this |t| the p-value of this |z|."""
    cauchy = 0 - ndtri_exp(np.log(np.arctan(1 / size) / np.pi))
    return (z < size) & (z >= 0.99 * cauchy)

"""What a table's p-values say about z."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri_exp

from jaxposi.interfaces.results.agreement import clearly_less, misfit
from jaxposi.interfaces.tables.numbers import Floats


def z_from_log_p(log_p: Floats) -> Floats:
    """The |z| of a two-sided p-value."""
    return 0 - ndtri_exp(log_p - np.log(2))


def has_few_decimals(log_p: Floats) -> NDArray[np.bool_]:
    p = np.exp(log_p)
    return abs(p - p.round(3)) <= 1e-9 * p


def tell_z(log_p: Floats, size: Floats) -> bool:
    """Whether these p-values are two-sided, and have the digits to refine each |z|."""
    as_one_sided = misfit(z_from_log_p(log_p + np.log(2)), size)
    is_one_sided = clearly_less(as_one_sided, misfit(z_from_log_p(log_p), size))
    return not is_one_sided and not has_few_decimals(log_p[log_p < np.inf]).all()

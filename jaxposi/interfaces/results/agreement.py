"""Choosing between two readings of a table, by which agrees with its other columns."""

import numpy as np

from jaxposi.interfaces.tables.numbers import Floats


def misfit(ours: Floats, theirs: Floats) -> float:
    """The median relative difference."""
    errors = abs(np.log(ours / theirs))
    errors = errors[np.isfinite(errors)]
    return float(np.median(errors)) if len(errors) else np.inf


def clearly_less(one: float, rival: float) -> bool:
    """Whether rounding explains one misfit and not its rival."""
    return one < 0.02 and 5 * one + 0.002 < rival < np.inf

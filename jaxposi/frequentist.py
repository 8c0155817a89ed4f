"""Frequentist methods for selected estimates: multiplicity, conditional inference and PoSI."""

from jaxposi.inference.frequentist.conditional import conditional_interval, conditional_mle
from jaxposi.inference.frequentist.multiplicity import (
    Discoveries,
    bh,
    fcr_intervals,
    fwe_threshold,
    tukey_intervals,
)
from jaxposi.inference.frequentist.posi import PosiConstant, posi_constant

__all__ = [
    "Discoveries",
    "PosiConstant",
    "bh",
    "conditional_interval",
    "conditional_mle",
    "fcr_intervals",
    "fwe_threshold",
    "posi_constant",
    "tukey_intervals",
]

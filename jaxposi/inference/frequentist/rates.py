"""The check on error rates and levels, which may be arrays or traced."""

from typing import Any

from jaxposi.numerics.precision import Array, array_module, as_array, is_known_true


def checked_rate(value: Any, name: str) -> Array:
    """`value` as an array strictly between 0 and 1. A traced value outside that range becomes NaN."""
    rate = as_array(value, name)
    is_valid = (rate > 0) & (rate < 1)
    if is_known_true(~is_valid):
        raise ValueError(f"{name} must lie strictly between 0 and 1")
    return array_module(rate).where(is_valid, rate, float("nan"))

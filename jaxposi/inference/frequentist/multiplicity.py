"""Thresholds and intervals that hold an error rate over a whole family of estimates."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.eager_arguments import degrees_of_freedom, fraction
from jaxposi.model.rules import is_usable, threshold_from_p
from jaxposi.numerics.arguments import as_array, broadcast_shape, is_known_true
from jaxposi.numerics.precision import (
    Array,
    array_module,
    standard_promotion,
    to_working,
    uses_jax,
    working_dtype,
)


class Discoveries(NamedTuple):
    """What `bh` selected, and the threshold on |z| that selects the same rows."""

    selected: Array
    threshold: Array


def checked_rate(value: Any, name: str) -> Array:
    """`value` as an array strictly between 0 and 1. A traced value outside that range becomes NaN."""
    rate = as_array(value, name)
    is_valid = (rate > 0) & (rate < 1)
    if is_known_true(~is_valid):
        raise ValueError(f"{name} must lie strictly between 0 and 1")
    return array_module(rate).where(is_valid, rate, float("nan"))


def _for_any_caller(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `formula(xp, *arrays)` in NumPy float64, or for JAX callers as one program in their precision."""
    compiled = jax.jit(functools.partial(formula, jnp))

    @standard_promotion()
    def run(*arrays: Any) -> Any:
        if uses_jax(arrays):
            return compiled(*to_working(arrays, working_dtype(arrays)))
        return formula(np, *to_working(arrays, np.dtype(float)))

    return run


def _usable(xp: Any, b: Array, se: Array) -> tuple[Array, Array, Array]:
    """Which rows are good, and `b` and `se` with harmless values in the others."""
    usable = is_usable(se, b=b)
    return usable, xp.where(usable, b, 0), xp.where(usable, se, 1)


@_for_any_caller
def _count_usable(xp: Any, b: Array, se: Array) -> Array:
    return xp.maximum(xp.atleast_1d(_usable(xp, b, se)[0]).sum(-1), 1).astype(b.dtype)


def _rate_and_size(b: Array, se: Array, q: Any, tests: Any) -> tuple[Array, Array]:
    """q and m for each family. A traced one that is out of range becomes NaN."""
    q, count = checked_rate(q, "q"), _count_usable(b, se)
    tests = None if tests is None else as_array(tests, "tests") * 1.0
    broadcast_shape(families=count, q=q, tests=tests)
    if tests is None:
        return q, count
    is_valid = (tests >= count) & (tests < math.inf)
    if is_known_true(~is_valid):
        raise ValueError("tests must be finite, and at least the number of rows")
    return q, array_module(is_valid).where(is_valid, tests, math.nan)


@standard_promotion()
def fwe_threshold(m: Any, alpha: Any = 0.05, method: str = "bonferroni") -> Array:
    """The threshold on |z| that holds the chance of any false selection among `m` tests to `alpha`.

    `"bonferroni"` tests each at `alpha / m`. `"sidak"` tests each at `1 - (1 - alpha)^(1/m)`, which
    is exact for independent tests and safe for any jointly normal ones.

    >>> round(float(fwe_threshold(1_000_000)), 4)
    5.4513
    """
    if not isinstance(method, str) or method not in _FAMILY_WISE:
        raise ValueError(f"method must be 'bonferroni' or 'sidak', not {method!r}")
    m, alpha = as_array(m, "m"), checked_rate(alpha, "alpha")
    broadcast_shape(m=m, alpha=alpha)
    if is_known_true(~(m >= 1)):
        raise ValueError("m, the number of tests, must be at least 1")
    return _FAMILY_WISE[method](m, alpha)


@_for_any_caller
def _bonferroni(xp: Any, m: Array, alpha: Array) -> Array:
    return threshold_from_p(alpha / xp.where(m >= 1, m, math.nan))


@_for_any_caller
def _sidak(xp: Any, m: Array, alpha: Array) -> Array:
    return threshold_from_p(-xp.expm1(xp.log1p(-alpha) / xp.where(m >= 1, m, math.nan)))


_FAMILY_WISE = {"bonferroni": _bonferroni, "sidak": _sidak}


@functools.lru_cache(maxsize=256)
def _studentized_range(level: float, groups: int, df: float) -> float:
    from scipy.stats import studentized_range

    return float(studentized_range.ppf(level, groups, df))


def tukey_intervals(means: Any, se: Any, df: float | None, level: float = 0.95) -> tuple[Array, Array]:
    """Simultaneous `(lower, upper)`, each k × k, for all the differences `means[i] - means[j]`.

    Args:
        means: The k group means, along the last axis.
        se: Each mean's standard error, from one pooled variance. Unequal ones give the
            Tukey-Kramer intervals, which are conservative.
        df: That variance's degrees of freedom, or `None` if it is known. It cannot be traced.
        level: The simultaneous coverage. It cannot be traced.
    """
    means, se = as_array(means, "means"), as_array(se, "se")
    shape = broadcast_shape(means=means, se=se)
    if not shape or shape[-1] < 2:
        raise ValueError("means must hold at least two groups along its last axis")
    multiple = _studentized_range(fraction(level, "level"), shape[-1], degrees_of_freedom(df))
    return _differences(means, se, multiple / math.sqrt(2))


@_for_any_caller
def _differences(xp: Any, means: Array, se: Array, multiple: Array) -> tuple[Array, Array]:
    usable, means, se = _usable(xp, means, se)
    difference = means[..., :, None] - means[..., None, :]
    half = multiple * xp.hypot(se[..., :, None], se[..., None, :])
    both = usable[..., :, None] & usable[..., None, :]
    return xp.where(both, difference - half, math.nan), xp.where(both, difference + half, math.nan)


@standard_promotion()
def bh(b: Any, se: Any = 1.0, q: Any = 0.05, *, tests: Any = None) -> Discoveries:
    """Select by Benjamini and Hochberg's (1995) two-sided rule, at false discovery rate `q`.

    With R of m rows selected, the threshold is the z of the p-value `R q / m`; infinite if R = 0.

    Args:
        b: The estimates. The last axis is one family. A bad row is neither selected nor counted.
        se: The standard errors.
        q: The false discovery rate: one number, or one for each family.
        tests: m, if the rows are only the strongest of a larger family.

    >>> bh([0.3, -3.1, 2.5, 1.0]).selected
    array([False,  True,  True, False])
    """
    b, se = as_array(b, "b"), as_array(se, "se")
    broadcast_shape(b=b, se=se)
    return _step_up(b, se, *_rate_and_size(b, se, q, tests))


@_for_any_caller
def _step_up(xp: Any, b: Array, se: Array, q: Array, m: Array) -> Discoveries:
    usable, b, se = _usable(xp, b, se)
    size, step = xp.atleast_1d(xp.abs(b / se)), q / m
    rank = xp.arange(size.shape[-1], 0, -1, dtype=size.dtype)
    critical = threshold_from_p(xp.minimum(rank * step[..., None], 1))
    # Floats that are not negative sort as their bits do, and XLA sorts integers faster.
    bits = xp.where(usable, size, -1).view(f"int{8 * size.dtype.itemsize}")
    passes = xp.sort(bits, stable=False).view(size.dtype) >= critical
    threshold = xp.where(passes, critical, math.inf).min(-1, initial=math.inf)
    threshold = xp.where(xp.isnan(step), math.nan, threshold)
    selected = usable & (size >= threshold[..., None])
    return Discoveries(selected if b.ndim else selected[..., 0][()], threshold[()])


@standard_promotion()
def fcr_intervals(
    b: Any, selected: Any, se: Any = 1.0, q: Any = 0.05, *, tests: Any = None
) -> tuple[Array, Array]:
    """Benjamini and Yekutieli's (2005) `(lower, upper)` at level `1 - R q / m`, for R of m rows selected.

    On average at most a share `q` of the intervals miss, if the rows are independent and the rule is
    simple: changing a selected row's estimate, so that it stays selected, does not change R. A fixed
    threshold, the k largest and `bh` are simple. "Bonferroni's hits, or else all rows" is not, and misses
    nearly twice as often. Rows that were not selected get NaN.

    Args:
        b: The estimates. The last axis is one family. A bad row is not counted, and gets NaN.
        selected: Whether each row was selected, by a simple rule.
        se: The standard errors.
        q: The false coverage rate: one number, or one for each family.
        tests: m, if the rows are only the strongest of a larger family.
    """
    b, selected, se = as_array(b, "b"), as_array(selected, "selected"), as_array(se, "se")
    shape = broadcast_shape(b=b, selected=selected, se=se)
    if is_known_true((selected != 0) & (selected != 1)):
        raise ValueError("selected must hold true or false for each row, not indices")
    b = array_module(b).broadcast_to(b, shape)
    return _selected_intervals(b, selected, se, *_rate_and_size(b, se, q, tests))


@_for_any_caller
def _selected_intervals(
    xp: Any, b: Array, selected: Array, se: Array, q: Array, m: Array
) -> tuple[Array, Array]:
    usable, b, se = _usable(xp, b, se)
    selected = xp.atleast_1d(usable & (selected != 0))
    count = xp.maximum(selected.sum(-1), 1).astype(b.dtype)
    half = se * threshold_from_p(count * q / m)[..., None]
    lower, upper = (xp.where(selected, end, math.nan) for end in (b - half, b + half))
    return (lower, upper) if b.ndim else (lower[..., 0][()], upper[..., 0][()])

"""Estimates and confidence intervals that condition on each row's selection."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxposi.inference.frequentist.multiplicity import checked_rate
from jaxposi.inference.frequentist.pratt import pratt_interval
from jaxposi.inference.frequentist.truncated import Truncation
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.rules import TwoSided, as_interval_rule
from jaxposi.numerics.arguments import as_array, broadcast_shape, is_known_true
from jaxposi.numerics.normal import far_away
from jaxposi.numerics.precision import Array, by_precision, uses_jax, working_dtype
from jaxposi.numerics.rows.mapping import map_rows


@dataclasses.dataclass(frozen=True)
class _Conditional(Summary):
    """A method with no prior. It shares the posterior's rows and chart; `row.at` is `1 - level`."""

    is_adjusted: bool = True
    integrator: None = None
    is_single: bool = False  # whether the call is in float32

    # A row's work, understated so that an interpolant waits until it repays its compilation.
    evaluations = 80
    calls_jax = True
    is_smooth = True

    def solve(self, z: Array, alpha: Array, row: Row) -> Any:
        raise NotImplementedError

    def core(self, rows: Row, shared: Any) -> Any:
        z, alpha = rows.b / rows.se, jnp.full_like(rows.b, 0.5) if rows.at is None else rows.at
        usable = rows.is_usable() & jnp.isfinite(z) & (alpha > 0) & (alpha < 1)
        results = self.solve(jnp.where(usable, z, jnp.nan), alpha, rows)
        return jax.tree.map(lambda result: jnp.where(usable, result, jnp.nan), results)

    def finish(self, values: Any, rows: Row, shared: Any) -> Any:
        return jax.tree.map(lambda value: value * rows.se, values)

    def accepts(self, shared: Any) -> Array:
        return True

    def work(self, rows: Row, shared: Any) -> int:
        return self.evaluations

    def is_interpolated(self) -> bool:
        # In float32 an interpolant overlooks small kinks, and its slopes beside them are wrong.
        return self.is_smooth or not self.is_single

    def fanout(self, shared: Any) -> int:
        return 16

    def has_kinks(self, shared: Any) -> Array:
        return not self.is_smooth

    def tolerance(self, values: Any, rows: Row) -> Any:
        return jax.tree.map(lambda value: by_precision(value, 2e-8, 2e-5) * (1 + jnp.abs(value) / 4), values)


def _truncation(z: Array, row: Row) -> tuple[Truncation, Array, Array]:
    """The set that z fell in, mirrored if need be so that the nearer bound is below z.

    Also the sign that mirrors it, and whether z is the set's very end, where the likelihood has no maximum.
    """
    (lower, upper), inside, far = row.bounds(z), row.is_inside(z), far_away(z)
    at_upper = upper - z <= z - lower
    sign = jnp.where(at_upper == inside, -1, 1).astype(z.dtype)
    gap = sign * (z - jnp.where(at_upper, upper, lower))
    other = sign * (jnp.where(at_upper, lower, upper) - z)
    tail_end = jnp.where(inside | (other <= -far / 2), -far, other)
    at_end = (gap == 0) & (tail_end == -far)
    return Truncation(jnp.where(at_end, 1e-12, gap), jnp.where(inside, other, far), tail_end), sign, at_end


def _ordered(z: Array, sign: Array, low: Array, high: Array) -> tuple[Array, Array]:
    return z + jnp.where(sign > 0, low, -high), z + jnp.where(sign > 0, high, -low)


class _Mle(_Conditional):
    evaluations = 40

    def solve(self, z: Array, alpha: Array, row: Row) -> Array:
        truncation, sign, at_end = _truncation(z, row)
        return z + sign * jnp.where(at_end, -jnp.inf, truncation.mle())


class _EqualTailed(_Conditional):
    def solve(self, z: Array, alpha: Array, row: Row) -> tuple[Array, Array]:
        truncation, sign, at_end = _truncation(z, row)
        return _ordered(z, sign, *jnp.where(at_end, -jnp.inf, truncation.equal_tailed(alpha)))


class _Shortest(_Conditional):
    is_smooth = False

    def solve(self, z: Array, alpha: Array, row: Row) -> tuple[Array, Array]:
        truncation, sign, at_end = _truncation(z, row)
        low, high = truncation.shortest(alpha)
        return _ordered(z, sign, jnp.where(at_end, -jnp.inf, low), high)


class _Pratt(_Conditional):
    """The core takes an unselected row to lie on the threshold, since an interpolant cannot hold NaN."""

    is_smooth = False

    def solve(self, z: Array, alpha: Array, row: Row) -> tuple[Array, Array]:
        threshold, sign = row.bounds(z)[1], jnp.where(z < 0, -1, 1).astype(z.dtype)
        size = jnp.where(sign * z < threshold, threshold, sign * z)
        return _ordered(jnp.zeros_like(z), sign, *pratt_interval(size, threshold, alpha))

    def finish(self, values: Any, rows: Row, shared: Any) -> Any:
        is_defined = ~rows.is_inside(rows.b / rows.se) & (rows.at <= 0.5)
        return tuple(jnp.where(is_defined, end * rows.se, jnp.nan) for end in values)


_INTERVALS = {"equal": _EqualTailed, "shortest": _Shortest, "pratt": _Pratt}


def conditional_mle(b: Any, selection: Any, se: Any = 1.0) -> Array:
    """The β that maximises the truncated likelihood `f(b | β) / P(β)`.

    Args:
        b: The estimates. A NaN or infinite one gives NaN in its row alone.
        selection: A two-sided threshold on |z|, or a rule such as `Above`. A row outside the
            selection is conditioned on having missed it. On a one-sided bound itself the result is
            infinite.
        se: The standard errors.

    >>> conditional_mle([2.5, 4.0], 1.96).round(3)
    array([1.138, 3.943])
    """
    b, se, rule = as_array(b, "b"), as_array(se, "se"), as_interval_rule(selection)
    broadcast_shape(b=b, se=se, selection=rule)
    return map_rows(_Mle(), Row(b, rule, se))


def conditional_interval(
    b: Any, selection: Any, se: Any = 1.0, level: Any = 0.95, method: str = "equal"
) -> tuple[Array, Array]:
    """`(lower, upper)`, which covers every β with probability `level` or more, given the selection.

    Args:
        b: The estimates. A NaN or infinite one gives NaN in its row alone.
        selection: A two-sided threshold on |z|, or a rule such as `Above`. A row outside the
            selection is conditioned on having missed it.
        se: The standard errors.
        level: The conditional coverage.
        method: `"equal"` for equal tails. `"shortest"` inverts the highest-density acceptance
            regions. `"pratt"` inverts regions 1.2 times as long, pushed away from the opposite
            sign, and so settles the sign sooner (Weinstein, Fithian and Benjamini 2013). It needs a
            two-sided threshold and a level of at least 0.5, and is NaN for an unselected row.

    >>> [round(float(end), 3) for end in conditional_interval(2.5, 1.96)]
    [-0.419, 4.329]
    """
    if not isinstance(method, str) or method not in _INTERVALS:
        raise ValueError(f"method must be 'equal', 'shortest' or 'pratt', not {method!r}")
    b, se, rule, level = (
        as_array(b, "b"),
        as_array(se, "se"),
        as_interval_rule(selection),
        checked_rate(level, "level"),
    )
    broadcast_shape(b=b, se=se, selection=rule, level=level)
    if method == "pratt" and not isinstance(rule, TwoSided):
        raise ValueError(
            f"method 'pratt' needs a two-sided threshold as the selection, not {type(rule).__name__}"
        )
    if method == "pratt" and is_known_true(level < 0.5):
        raise ValueError("method 'pratt' needs a level of at least 0.5")
    rows = Row(b, rule, se, 1 - level)
    return map_rows(_INTERVALS[method](is_single=uses_jax(rows) and working_dtype(rows) == jnp.float32), rows)

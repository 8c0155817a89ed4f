"""Rows with their own standard errors, each under many rules: one matrix product for each moment."""

import math

import jax
import numpy as np
from numpy.polynomial.chebyshev import chebvander

from jaxposi.inference.posteriors.bulk.factors import (
    LARGEST_Z,
    LEAST_SUM,
    TOLERANCE,
    Factors,
    factors_for,
    is_even,
    is_in_range,
)
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import chebyshev
from jaxposi.numerics.threads import in_threads

_POINTS = 14
# A block of this many pairs stays in a core's cache.
_PAIRS_AT_ONCE = 2**16


class _Side:
    """The factors for the pairs that were selected, or for those that were not."""

    def __init__(
        self, factors: Factors, rule: Rule, selected: bool, edges: np.ndarray, series: np.ndarray
    ) -> None:
        t, log_adjustment = factors.nodes.t, factors.log_adjustment(rule, selected)
        # What the rules have in common moves to the rows' factor, so that neither overflows.
        common = np.median(np.nan_to_num(log_adjustment, posinf=0)[:: len(log_adjustment) // 8 + 1], 0)
        log_adjustment = log_adjustment - common
        by_rule = np.exp(log_adjustment - log_adjustment.max(1, keepdims=True))
        # Under a symmetry, the nodes at t and -t share their factor in the rule, which halves the product.
        self.mirrored = len(factors.nodes.widths) // 2 if is_even(factors.prior, rule) else 0
        self.by_rule = [(by_rule * t**power).T[self.mirrored :].copy() for power in range(3)]
        # The rows' exponent is linear in z and in the Chebyshev polynomials of log se.
        self.edges, self.series, self.linear = edges, series, np.array([t, common - t * t / 2])

    @classmethod
    def build(cls, prior: Prior, rule: Rule, selected: bool, z: np.ndarray, se: np.ndarray) -> "_Side | None":
        z = np.append(z, -z) if is_even(prior, rule) else z
        if (factors := factors_for(prior, rule, selected, z, se)) is None:
            return None
        low, high = math.log(se.min()), math.log(se.max())
        for width in (0.5, 0.12):
            edges = np.linspace(low, high + 1e-9, 2 + int((high - low) / width))
            points = chebyshev.points_between(edges[:-1], edges[1:], _POINTS)
            log_prior = factors.log_prior(np.exp(points.ravel())).reshape(*points.shape, -1)
            series = chebyshev.series_through(log_prior.transpose(0, 2, 1))
            if chebyshev.error_of(series).max() <= TOLERANCE:
                return cls(factors, rule, selected, edges, series.transpose(0, 2, 1).copy())
        return None

    def by_row(self, z: np.ndarray, se: np.ndarray) -> np.ndarray:
        log_se = np.log(se)
        panel = np.searchsorted(self.edges[1:-1], log_se)
        x = 2 * (log_se - self.edges[panel]) / (self.edges[1] - self.edges[0]) - 1
        basis = np.zeros((len(z), *self.series.shape[:2]))
        basis[np.arange(len(z)), panel] = chebvander(x, _POINTS - 1)
        exponent = basis.reshape(len(z), -1) @ self.series.reshape(-1, self.series.shape[2])
        exponent += np.stack([z, np.ones_like(z)], 1) @ self.linear
        exponent -= exponent.max(1, keepdims=True)
        # Subnormal numbers would slow the product, and are far below `LEAST_SUM`.
        return np.exp(np.maximum(exponent, -690, out=exponent), out=exponent)

    def moments(self, z: np.ndarray, se: np.ndarray, rules: slice) -> tuple[np.ndarray, np.ndarray]:
        """On the z scale, and NaN where underflow or rounding spoilt them."""
        by_row, half = self.by_row(z, se), self.mirrored
        even, odd, mirror = by_row[:, half:], by_row[:, half:].copy(), by_row[:, :half][:, ::-1]
        even[:, :half] += mirror
        odd[:, :half] -= mirror
        mass, mean, square = (
            left @ right[:, rules] for left, right in zip((even, odd, even), self.by_rule, strict=True)
        )
        mean /= mass
        square /= mass
        var = square - mean * mean
        # A variance is off by a few roundings of the second moment, which matters if it is tiny.
        mean[~((mass > LEAST_SUM) & (var >= (1e-15 / TOLERANCE * square) ** 2))] = np.nan
        return mean, var


def sweep_moments(b: np.ndarray, se: np.ndarray, rule: Rule, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances of shape (rows, rules), for vectors of each. Both are NaN where not served."""
    z, fits = b / se, is_in_range(rule)
    mean, var = np.full((2, len(z), len(fits)), np.nan)
    rows = np.flatnonzero((abs(z) <= LARGEST_Z) & (se > 0) & (se < np.inf))
    if not (len(rows) and fits.any()):
        return mean, var
    # Rows of like size are selected by like rules, so that a block needs each side for few of them.
    rows = rows[np.argsort(abs(z[rows]))]
    rule = jax.tree.map(lambda leaf: np.where(fits, leaf, leaf[fits.argmax()]) if leaf.ndim else leaf, rule)
    size = max(32, _PAIRS_AT_ONCE // max(len(fits), 256))
    blocks = [rows[start : start + size] for start in range(0, len(rows), size)]
    columns = jax.tree.map(lambda leaf: leaf[:, None] if leaf.ndim else leaf, rule)
    sides: dict[bool, _Side | None] = {}
    counts = np.concatenate([np.count_nonzero(rule.contains(z[block, None]), axis=1) for block in blocks])
    for selected, holds in ((True, counts > 0), (False, counts < len(fits))):
        if holds.any():
            sides[selected] = _Side.build(prior, columns, selected, z[rows[holds]], se[rows])

    def fill(block: np.ndarray) -> None:
        is_selected, unit = rule.contains(z[block, None]), se[block, None]
        own_mean, own_var = np.full((2, *is_selected.shape), np.nan)
        with np.errstate(all="ignore"):
            for selected, side in sides.items():
                wanted = (is_selected == selected) & fits
                if side is not None and len(used := np.flatnonzero(wanted.any(0))):
                    rules = slice(used[0], used[-1] + 1)
                    for own, found in zip(
                        (own_mean, own_var), side.moments(z[block], se[block], rules), strict=True
                    ):
                        np.copyto(own[:, rules], found, where=wanted[:, rules])
        mean[block], var[block] = own_mean * unit, (own_var + 0 * own_mean) * unit**2

    in_threads(fill, blocks)
    return mean, var

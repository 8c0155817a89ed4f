"""Rules that report an estimate with a probability w(z) between 0 and 1."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxposi.model.rules import Interval, Rule
from jaxposi.numerics import normal
from jaxposi.numerics.arguments import as_array, is_known_true
from jaxposi.numerics.moments import log_total
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, standard_promotion
from jaxposi.numerics.pytree import static

# `BestOf` finds P by the trapezoid rule, on a range that two coarse passes have trimmed.
_COARSE_NODES, _FINE_NODES = 16, 96


class Steps(Rule):
    """Reports z with a probability that is constant between cuts, as journals do.

    Only the ratios of the weights matter: they are scaled to a maximum of 1. A z on a cut gets the
    larger of its two weights, and counts as selected if its weight is positive.

    Args:
        cuts: Increasing cuts on the signed z.
        weights: One more than the cuts, from left to right. Leave them out for `fit` to estimate.
    """

    # One leaf for each number, since every leaf of a rule broadcasts against the rows.
    each_cut: tuple[Array, ...]
    each_weight: tuple[Array, ...] | None

    @standard_promotion()
    def __init__(self, cuts: Any, weights: Any = None) -> None:
        cuts = as_array(cuts, "cuts") * 1.0
        if cuts.ndim > 1 or cuts.size == 0:
            raise ValueError(f"cuts must be a list of one or more numbers, not of shape {cuts.shape}")
        cuts = cuts.reshape(-1)
        if is_known_true(~(abs(cuts) < np.inf)) or is_known_true(cuts[1:] <= cuts[:-1]):
            raise ValueError("cuts must be finite and increasing")
        if weights is not None:
            weights = as_array(weights, "weights") * 1.0
            if weights.shape != (len(cuts) + 1,):
                raise ValueError(f"weights needs {len(cuts) + 1} entries, one more than cuts")
            if is_known_true(~((weights >= 0) & (weights < np.inf))) or is_known_true((weights == 0).all()):
                raise ValueError("weights must be finite, not negative and not all zero")
        self._set(each_cut=tuple(cuts), each_weight=None if weights is None else tuple(weights))

    @property
    def cuts(self) -> Array:
        """The cuts, as an array."""
        return array_module(self.each_cut).stack(self.each_cut)

    @property
    def weights(self) -> Array:
        """The weights as they were given, or None."""
        return self.each_weight and array_module(self.each_weight).stack(self.each_weight)

    def _shown(self) -> dict[str, Any]:
        return {"cuts": self.cuts, "weights": self.weights}

    def columns(self) -> dict[str, Array]:
        return {}

    def check_usable(self) -> None:
        if self.each_weight is None:
            raise ValueError("selection is a Steps with no weights: give them, or let fit estimate them")

    def intervals(self) -> list[Interval]:
        self.check_usable()
        assert self.each_weight is not None
        largest = functools.reduce(array_module(self).maximum, self.each_weight)
        edges = (-np.inf, *self.each_cut, np.inf)
        return [Interval(edges[i], edges[i + 1], w / largest) for i, w in enumerate(self.each_weight)]

    def is_valid(self) -> Array:
        holds = [(step.lower < step.upper) & (step.weight >= 0) for step in self.intervals()]
        return functools.reduce(lambda first, second: first & second, holds)

    def bends(self) -> list[Array]:
        return list(self.each_cut)

    def log_weight(self, z: Array) -> Array:
        xp = array_module((self, z))
        z = xp.asarray(z)
        weights = [xp.where((z >= lower) & (z <= upper), w, 0) for lower, upper, w in self.intervals()]
        weight = functools.reduce(xp.maximum, weights)
        return xp.where(weight > 0, xp.log(xp.where(weight > 0, weight, 1)), -np.inf)

    @standard_promotion()
    def _log_chance(self, mean: Array, selected: Array, z: Array) -> Array:
        """The log chance of the outcome, plus `(z - mean)² / 2` with no large terms to cancel."""
        xp = array_module((self, mean))
        exponents, factors = [], []
        for lower, upper, weight in self.intervals():
            lower, upper = (normal.finite_bound(xp.asarray(end, mean.dtype)) for end in (lower, upper))
            nearest, weight = xp.clip(mean, lower, upper), xp.asarray(weight, mean.dtype)
            exponents.append((z - nearest) * ((nearest - mean) + (z - mean)) / 2)
            factors.append(
                xp.where(selected, weight, 1 - weight) * normal.region_factor(mean, lower, upper, True)
            )
        return log_total(xp.stack(exponents), xp.stack(factors))

    def work(self) -> int:
        return len(self.each_cut) + 1

    def log_probability(self, mean: Array) -> Array:
        return self._log_chance(mean, True, mean)

    def log_complement(self, mean: Array) -> Array:
        return self._log_chance(mean, False, mean)

    def log_likelihood(self, z: Array, mean: Array, selected: Array) -> Array:
        return -self._log_chance(mean, selected, z)


class BestOf(Rule):
    """Reports z if it beat `tries - 1` rivals that have no effect: `w(z) = Φ(z)^(tries - 1)`.

    Args:
        tries: At least 1, and not necessarily whole. It broadcasts against the rows.
        side: `"above"` for the largest z, `"below"` for the smallest, or `"both"` for the largest
            |z|, where `w(z) = (2Φ(|z|) - 1)^(tries - 1)`.
    """

    tries: Array
    side: str = static(default="above")

    def _check(self) -> None:
        if not isinstance(self.side, str) or self.side not in ("above", "below", "both"):
            raise ValueError(f"side must be 'above', 'below' or 'both', not {self.side!r}")
        if is_known_true((self.tries < 1) | (self.tries == np.inf)):
            raise ValueError("tries must be finite and at least 1")

    def is_valid(self) -> Array:
        return (self.tries >= 1) & (self.tries < np.inf)

    def _typical_rival(self) -> Array:
        """A little above the best rival's usual z, by the usual bound on a normal maximum."""
        xp = array_module(self)
        return xp.sqrt(2 * xp.log(self.tries + 1))

    def bends(self) -> list[Array]:
        rival = self._typical_rival()
        return {"above": [rival], "below": [-rival], "both": [-rival, 0 * rival, rival]}[self.side]

    def log_weight(self, z: Array) -> Array:
        xp = array_module((self, z))
        z = xp.asarray(z) * 1.0
        log_beats = normal.log_central(abs(z)) if self.side == "both" else normal.log_cdf(self._upward(z))
        is_certain_loss = log_beats == -np.inf
        log_weight = (self.tries - 1) * xp.where(is_certain_loss, 0, log_beats)
        return xp.where(is_certain_loss & (self.tries > 1), -np.inf, log_weight)

    def work(self) -> int:
        return 2 * _COARSE_NODES + _FINE_NODES

    def _upward(self, z: Array) -> Array:
        return -z if self.side == "below" else z

    def log_probability(self, mean: Array) -> Array:
        xp = array_module((self, mean))
        t = abs(mean) if self.side == "both" else self._upward(mean)
        # Far below zero, log w is a parabola that pulls the integrand's peak to t / tries.
        return self._log_mean(lambda log_weight: log_weight, t, xp.maximum(t, t / self.tries))

    def log_complement(self, mean: Array) -> Array:
        xp = array_module((self, mean))
        t = abs(mean) if self.side == "both" else self._upward(mean)
        # Far above the rivals, 1 - w is a normal tail that pulls the peak to t / 2.
        return self._log_mean(normal.log_one_less, t, xp.minimum(t, t / 2))

    def log_likelihood(self, z: Array, mean: Array, selected: Array) -> Array:
        """Almost every z has a positive weight, so the complement is not worked out."""
        return -((z - mean) ** 2) / 2 - self.log_probability(mean)

    @standard_promotion()
    def _log_mean(self, transform: Callable[[Array], Array], t: Array, centre: Array) -> Array:
        """`log E exp(transform(log w(z)))` for z ~ N(t, 1), when the integrand peaks just above `centre`."""
        xp = array_module((self, t))
        depth = by_precision(t, 30.0, 18.0)

        def softplus(x: Array) -> Array:
            return xp.logaddexp(x, 0)

        def log_integrand(u: Array) -> Array:
            if self.side != "both":
                return transform(self.log_weight(self._upward(centre + u))) - (centre - t + u) ** 2 / 2
            # The negative half is folded over. The map crowds nodes at zero, where w has a cusp.
            inner = centre + u - xp.exp(-centre - u)
            z, slope = softplus(inner), softplus(-centre - u) - softplus(-inner)
            return transform(self.log_weight(z)) - (z - t) ** 2 / 2 + softplus(-2 * z * t) + slope

        def grid(start: Array, stop: Array, count: int) -> tuple[Array, Array]:
            step = frozen(stop - start) / (count - 1)
            index = xp.arange(count, dtype=t.dtype).reshape(-1, *[1] * t.ndim)
            return frozen(start)[None] + step[None] * index, step

        # The integrand is no wider than N(0, 1).
        centre, reach = frozen(centre), math.sqrt(2 * depth)
        start = xp.maximum(-reach, -4 - centre) if self.side == "both" else xp.full_like(t, -reach)
        stop = xp.full_like(t, reach + 1) + xp.asarray(self._typical_rival(), t.dtype)
        for _ in range(2):
            u, step = grid(start, stop, _COARSE_NODES)
            heights = frozen(log_integrand(u))
            matters = heights >= heights.max(0, keepdims=True) - depth
            start = xp.maximum(start, xp.where(matters, u, np.inf).min(0) - step)
            stop = xp.minimum(stop, xp.where(matters, u, -np.inf).max(0) + step)
        u, step = grid(start, stop, by_precision(t, _FINE_NODES, _FINE_NODES // 2))
        heights = log_integrand(u)
        is_zero = heights == -np.inf
        log_sum = log_total(xp.where(is_zero, 0, heights), (~is_zero).astype(t.dtype))
        return log_sum + xp.log(step) - normal.LOG_SQRT_2PI

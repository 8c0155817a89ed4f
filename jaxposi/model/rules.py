"""Selection rules: which values of z = b / se get reported."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxposi.numerics import normal
from jaxposi.numerics.arguments import as_array, as_probability, broadcast_shape, is_known_true
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array, array_module, standard_promotion, where
from jaxposi.numerics.pytree import Pytree


class Interval(NamedTuple):
    """A stretch of z that is reported with a constant probability."""

    lower: Array
    upper: Array
    weight: Array = 1.0


class Rule(Pytree):
    """The base of all rules. A rule reports z with probability w(z), so that `P(β) = E w(z)`.

    A new rule declares its parameters as fields. If it selects an interval of z or the complement
    of one, bounds included, it gives `bounds`. Otherwise it gives `log_weight`, `log_probability`
    and `bends`. Its parameters broadcast against the data. A NaN among many marks a missing value
    and gives NaN in that row.
    """

    inside: ClassVar[bool] = False
    has_bounds: ClassVar[bool] = False
    is_interval: ClassVar[bool] = False  # whether `bounds` says all that there is to say

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.has_bounds = cls.bounds is not Rule.bounds
        keeps = all(getattr(cls, name) is getattr(Rule, name) for name in ("log_probability", "log_weight"))
        cls.is_interval = cls.has_bounds and keeps
        if "log_probability" in vars(cls):
            # A parent's shortcuts describe the parent's P.
            for name in {"log_complement", "log_likelihood", "intervals"} - set(vars(cls)):
                setattr(cls, name, getattr(Rule, name))

    @standard_promotion()
    def __post_init__(self) -> None:
        values = {name: as_array(value, name) for name, value in self.columns().items()}
        for name, value in values.items():
            if value.ndim == 0 and is_known_true(value != value):
                raise ValueError(f"{name} must not be NaN")
        broadcast_shape(**values)
        self._set(
            **{name: value if value.dtype.kind == "f" else value * 1.0 for name, value in values.items()}
        )
        self._check()

    def _check(self) -> None:
        if self.has_bounds:
            lower, upper = self.bounds()
            if is_known_true(lower > upper):
                raise ValueError("lower must not exceed upper")

    def check_usable(self) -> None:
        """Raise if this object must be completed before it can serve as a rule."""
        if not self.is_interval and type(self).log_probability is Rule.log_probability:
            raise ValueError(f"{type(self).__name__} must give either bounds alone, or log_probability")

    def columns(self) -> dict[str, Array]:
        """The parameters that may differ by row."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if not field.metadata.get("static")}

    def bounds(self) -> tuple[Array, Array]:
        """The interval's ends. Either may be infinite."""
        raise ValueError(f"selection must be a threshold or an interval here, not {type(self).__name__}")

    def intervals(self) -> list[Interval] | None:
        """The selected stretches from left to right, or None unless w is known to be constant on each."""
        if not self.is_interval:
            return None
        lower, upper = self.bounds()
        return (
            [Interval(lower, upper)] if self.inside else [Interval(-np.inf, lower), Interval(upper, np.inf)]
        )

    def bends(self) -> list[Array]:
        """The places where w jumps or changes fast. They guide the nodes."""
        return list(self.bounds()) if self.has_bounds else [0.0]

    def is_valid(self) -> Array:
        if self.has_bounds:
            lower, upper = self.bounds()
            return lower <= upper
        missing = sum((value != value) * 1 for value in self.columns().values())
        return array_module(self).asarray(missing) == 0

    def _is_in_bounds(self, z: Array) -> Array:
        lower, upper = self.bounds()
        return (z >= lower) & (z <= upper) if self.inside else (z <= lower) | (z >= upper)

    def contains(self, z: Array) -> Array:
        """Whether z is selected: whether its weight is positive."""
        return self._is_in_bounds(z) if self.is_interval else self.log_weight(z) > -np.inf

    def log_weight(self, z: Array) -> Array:
        """`log w(z)`, which is at most 0. NumPy input is answered by NumPy."""
        xp = array_module((self, z))
        return xp.where(self._is_in_bounds(xp.asarray(z)), 0.0, -np.inf)

    def finite_bounds(self, like: Array) -> tuple[Array, Array]:
        """The bounds with the shape and precision of `like`, a huge number standing for infinity."""
        xp = array_module((self, like))
        lower, upper = (
            xp.broadcast_to(normal.finite_bound(xp.asarray(bound, like.dtype)), like.shape)
            for bound in self.bounds()
        )
        return lower, upper

    def selects_nothing(self) -> Array:
        if not self.is_interval:
            return np.False_
        lower, upper = self.bounds()
        return lower == upper if self.inside else (lower == -np.inf) & (upper == np.inf)

    def log_probability(self, mean: Array) -> Array:
        """`log Pr(z is selected)` for z ~ N(mean, 1). `mean` has the result's shape."""
        log_probability = normal.log_region(mean, *self.finite_bounds(mean), self.inside)
        return where(self.selects_nothing(), -np.inf, log_probability)

    def log_complement(self, mean: Array) -> Array:
        """`log Pr(z is not selected)`, likewise."""
        if self.is_interval:
            return normal.log_region(mean, *self.finite_bounds(mean), not self.inside)
        return normal.log_one_less(self.log_probability(mean))

    def work(self) -> int:
        """About how many normal tails or densities one value of P takes."""
        return 1

    def log_likelihood(self, z: Array, mean: Array, selected: Array) -> Array:
        """`-(z - mean)² / 2 - log P(mean)`, with `1 - P` in place of P where not `selected`."""
        if self.is_interval:
            bounds, inside = self.finite_bounds(mean), selected == self.inside
            nearest = normal.nearest_in_region(mean, *bounds, inside)
            # The two squares are subtracted by algebra, since far out both are huge.
            exponent = (nearest - z) * ((nearest - mean) + (z - mean)) / 2
            return exponent - log(normal.region_factor(mean, *bounds, inside))
        log_chance = where(selected, self.log_probability(mean), self.log_complement(mean))
        return -((z - mean) ** 2) / 2 - log_chance


class TwoSided(Rule):
    """Selects `|z| ≥ threshold`. A plain number or array given as a selection means this rule."""

    threshold: Array

    def _check(self) -> None:
        if is_known_true(self.threshold < 0):
            raise ValueError("selection: a two-sided threshold must not be negative; see Above and Below")

    def bounds(self) -> tuple[Array, Array]:
        return -self.threshold, self.threshold


class Above(Rule):
    """Selects `z ≥ threshold`."""

    threshold: Array

    def bounds(self) -> tuple[Array, Array]:
        return -np.inf, self.threshold


class Below(Rule):
    """Selects `z ≤ threshold`. For small values on the left, the threshold is negative."""

    threshold: Array

    def bounds(self) -> tuple[Array, Array]:
        return self.threshold, np.inf


class Outside(Rule):
    """Selects `z ≤ lower` or `z ≥ upper`."""

    lower: Array
    upper: Array

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper


class Between(Rule):
    """Selects `lower ≤ z ≤ upper`, as in an equivalence test."""

    lower: Array
    upper: Array
    inside: ClassVar[bool] = True

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper


def rule_on_side(side: str, cut: Array) -> Rule:
    """The rule that |z|, z or -z reaches the cut, for the side `"both"`, `"above"` or `"below"`."""
    return TwoSided(cut) if side == "both" else Above(cut) if side == "above" else Below(-cut)


def is_usable(se: Array, rule: Rule | None = None, b: Array = 0.0) -> Array:
    """Whether a row has a positive and finite se, a valid rule and a finite b. Any other row gives NaN."""
    usable = (se > 0) & (se < np.inf) & (abs(b) < np.inf)
    return usable if rule is None else usable & rule.is_valid()


def as_rule(selection: Any) -> Rule:
    rule = selection if isinstance(selection, Rule) else TwoSided(as_array(selection, "selection"))
    rule.check_usable()
    return rule


def as_interval_rule(selection: Any) -> Rule:
    rule = as_rule(selection)
    if not rule.is_interval:
        raise ValueError(f"selection must be a threshold or an interval here, not {type(rule).__name__}")
    return rule


def threshold_from_p(p: Any) -> Array:
    """The two-sided threshold on |z| that selects p-values of at most `p`.

    >>> round(float(threshold_from_p(0.05)), 6)
    1.959964
    """
    return 0 - normal.normal_score(as_probability(p, "p") / 2)

"""Selection rules: the set of z = b / se that gets reported."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jaxposi.numerics import normal
from jaxposi.numerics.precision import Array, as_array, as_probability, broadcast_shape, is_known_true
from jaxposi.numerics.pytree import Pytree


class Rule(Pytree):
    """An interval of z, or the complement of one. Both include their bounds.

    A new rule declares its parameters as fields and gives `bounds`. Its parameters broadcast
    against the data. A NaN among many marks a missing value and gives NaN in that row.
    """

    inside: ClassVar[bool] = False

    def __post_init__(self) -> None:
        values = {name: as_array(value, name) for name, value in vars(self).items()}
        for name, value in values.items():
            if value.ndim == 0 and is_known_true(value != value):
                raise ValueError(f"{name} must not be NaN")
        broadcast_shape(**values)
        self._set(
            **{name: value if value.dtype.kind == "f" else value * 1.0 for name, value in values.items()}
        )
        self._check()

    def _check(self) -> None:
        lower, upper = self.bounds()
        if is_known_true(lower > upper):
            raise ValueError("lower must not exceed upper")

    def bounds(self) -> tuple[Array, Array]:
        """The interval's ends. Either may be infinite."""
        raise NotImplementedError

    def is_valid(self) -> Array:
        lower, upper = self.bounds()
        return lower <= upper

    def contains(self, z: Array) -> Array:
        """Whether z is selected."""
        lower, upper = self.bounds()
        return (z >= lower) & (z <= upper) if self.inside else (z <= lower) | (z >= upper)

    def finite_bounds(self, like: Array) -> tuple[Array, Array]:
        """The bounds with the shape and precision of `like`, a huge number standing for infinity."""
        lower, upper = (
            jnp.broadcast_to(normal.finite_bound(jnp.asarray(bound, like.dtype)), like.shape)
            for bound in self.bounds()
        )
        return lower, upper

    def selects_nothing(self) -> Array:
        lower, upper = self.bounds()
        return lower == upper if self.inside else (lower == -np.inf) & (upper == np.inf)

    def log_probability(self, mean: Array) -> Array:
        """`log Pr(z is selected)` for z ~ N(mean, 1). `mean` is a JAX array of the result's shape."""
        log_probability = normal.log_region(mean, *self.finite_bounds(mean), self.inside)
        return jnp.where(self.selects_nothing(), -jnp.inf, log_probability)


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


def as_rule(selection: Any) -> Rule:
    return selection if isinstance(selection, Rule) else TwoSided(as_array(selection, "selection"))


def threshold_from_p(p: Any) -> Array:
    """The two-sided threshold on |z| that selects p-values of at most `p`.

    >>> round(float(threshold_from_p(0.05)), 6)
    1.959964
    """
    return 0 - normal.normal_score(as_probability(p, "p") / 2)

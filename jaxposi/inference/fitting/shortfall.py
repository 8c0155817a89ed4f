"""Rows that are known to have passed a rule, but seem to fall short since published numbers are rounded."""

from jaxposi.numerics.precision import Array, array_module

MOST_FAR_SHORT = 0.05
"""The share of rows that may be far from passing a rule that all are said to have passed."""


def admitting_bounds(
    z: Array, lower: Array, upper: Array, inside: bool, margin: float = 0.0
) -> tuple[Array, Array, Array]:
    """The bounds moved to select z, by its shortfall and that `margin` more; and the shortfall."""
    xp = array_module(z)
    depth = xp.minimum(z - lower, upper - z)
    shortfall = xp.maximum(-depth if inside else depth, 0)
    move = (1 + margin) * shortfall
    move = -move if inside else xp.minimum(move, (upper - lower) / 2)
    return lower + move, upper - move, shortfall


def is_far_short(shortfall: Array, z: Array) -> Array:
    """Whether z misses a bound by more than rounding can explain."""
    return (shortfall > abs(z) / 2) & (shortfall > 0.3)

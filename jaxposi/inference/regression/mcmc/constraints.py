"""A selection event in the standard form that its probability is computed from."""

from typing import NamedTuple

import numpy as np

from jaxposi.model.column_rules import Box, Cone
from jaxposi.numerics.precision import Array

_FAR = 1e30
# The approximation has sites for a cone's faces that were within this many standard deviations. The
# rest seldom bind, and the simulator accounts for them.
_NEAR = 1.25


class Faces(NamedTuple):
    """A cone's conditions, `directions @ u ≥ lower`, grouped by the last statistic that they involve."""

    directions: Array  # (p, most in a group, p), padded with zeros
    lower: Array
    with_sites: tuple[Array, Array]  # the group and the place of each face that has a site


class Constraints(NamedTuple):
    """Conditions on statistics `u ~ N(loadings @ β - observed, σ² correlation)`, which were seen at 0.

    Each must lie between its bounds if `inside`, and beyond one of them otherwise. For a cone the bounds
    are on `directions() @ u`, its nearest faces, and otherwise on u itself.
    """

    loadings: Array
    observed: Array
    correlation: Array
    lower: Array
    upper: Array
    inside: Array
    # Given only if the approximation must also try the signs that the mean favours: where they change.
    sign_change: Array | None = None
    faces: Faces | None = None

    def directions(self) -> Array | None:
        return None if self.faces is None else self.faces.directions[self.faces.with_sites]

    def gaps(self) -> np.ndarray:
        """How far each statistic was from changing the model."""
        return np.minimum(np.abs(self.lower), np.abs(self.upper))

    def has_free_sign(self) -> np.ndarray:
        """Whether each statistic may lie beyond either bound, as a screened column's may."""
        return ~self.inside & (self.lower > -_FAR) & (self.upper < _FAR)

    def information(self) -> np.ndarray:
        """A typical curvature of the truncated log likelihood in β, which only scales the sampler's steps.

        A statistic seen at a gap g from its bound is roughly exponential, with a variance of the order of g².
        """
        # With a free sign the likelihood is flat only halfway to the other bound.
        least = np.where(self.has_free_sign(), 4 / np.maximum(self.upper - self.lower, 1e-4), 1e-4)
        site_precision = 0.7 / np.maximum(self.gaps(), least) ** 2
        if (directions := self.directions()) is None:
            directions = np.eye(len(site_precision))
        precision = np.linalg.inv(self.correlation) + site_precision * directions.T @ directions
        weighted = np.linalg.solve(self.correlation, self.loadings)
        return weighted.T @ np.linalg.solve(precision, weighted)


def standardise(
    event: Box | Cone, gram: np.ndarray, scores: np.ndarray, selected: np.ndarray, unit: float
) -> Constraints:
    """The event for `scores = Xᵀy`, with y measured in `unit`s."""
    spread = np.sqrt(np.sum(event.contrasts @ gram * event.contrasts, axis=1))
    contrasts = event.contrasts / spread[:, None]
    observed = contrasts @ scores / unit
    if isinstance(event, Cone):
        return _cone_constraints(event.faces * spread, contrasts @ gram, observed, contrasts)
    lower, upper = (
        np.clip(bound / spread / unit - observed, -_FAR, _FAR) for bound in (event.lower, event.upper)
    )
    # The simulator does best when it settles the signs first, and the tightest conditions early.
    order = np.lexsort([np.minimum(np.abs(lower), np.abs(upper)), ~selected])
    loadings = contrasts[order] @ gram
    return Constraints(
        loadings, observed[order], loadings @ contrasts[order].T, lower[order], upper[order], ~selected[order]
    )


def _cone_constraints(
    faces: np.ndarray, loadings: np.ndarray, observed: np.ndarray, contrasts: np.ndarray
) -> Constraints:
    correlation, size = loadings @ contrasts.T, len(observed)
    faces = faces / np.sqrt(np.sum(faces @ correlation * faces, axis=1, keepdims=True))
    group = size - 1 - np.argmax(faces[:, ::-1] != 0, axis=1)
    place = np.zeros_like(group)
    for index in range(size):
        place[group == index] = np.arange(np.sum(group == index))
    directions, lower = np.zeros((size, place.max() + 1, size)), np.full((size, place.max() + 1), -_FAR)
    directions[group, place], lower[group, place] = faces, -faces @ observed
    gaps, count = faces @ observed, 3 * size
    while count < np.sum(gaps < _NEAR):  # doubling keeps the number of compiled shapes small
        count *= 2
    nearest = np.argsort(gaps)[:count]
    with_sites = group[nearest], place[nearest]
    bounds = lower[with_sites], np.full(len(nearest), _FAR), np.ones(len(nearest), bool)
    return Constraints(loadings, observed, correlation, *bounds, faces=Faces(directions, lower, with_sites))

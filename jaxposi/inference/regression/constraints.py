"""A selection event in the standard form that its probability is computed from."""

from typing import NamedTuple

import numpy as np

from jaxposi.model.column_rules import Event
from jaxposi.numerics.precision import Array

_FAR = 1e30


class Constraints(NamedTuple):
    """Conditions on statistics `u ~ N(loadings @ β - observed, σ² correlation)`, which were seen at 0.

    Each must lie between its bounds if `inside`, and beyond one of them otherwise.
    """

    loadings: Array
    observed: Array
    correlation: Array
    lower: Array
    upper: Array
    inside: Array
    # Given only if the approximation must also try the signs that the mean favours: where they change.
    watershed: Array | None = None

    def gaps(self) -> np.ndarray:
        """How far each statistic was from changing the model."""
        return np.minimum(np.abs(self.lower), np.abs(self.upper))

    def has_free_sign(self) -> np.ndarray:
        return ~self.inside & (self.lower > -_FAR) & (self.upper < _FAR)

    def information(self) -> np.ndarray:
        """A typical curvature of the truncated log likelihood in β. A near miss flattens it."""
        # With a free sign the flat stretch ends halfway to the other bound.
        least = np.where(self.has_free_sign(), 4 / np.maximum(self.upper - self.lower, 1e-4), 1e-4)
        stiffness = 0.7 / np.maximum(self.gaps(), least) ** 2
        natural = np.linalg.solve(self.correlation, self.loadings)
        return natural.T @ np.linalg.solve(np.linalg.inv(self.correlation) + np.diag(stiffness), natural)


def standardise(
    event: Event, gram: np.ndarray, scores: np.ndarray, selected: np.ndarray, unit: float
) -> Constraints:
    """The event for `scores = Xᵀy`, with y measured in `unit`s."""
    spread = np.sqrt(np.sum(event.contrasts @ gram * event.contrasts, axis=1))
    contrasts = event.contrasts / spread[:, None]
    observed = contrasts @ scores / unit
    lower, upper = (
        np.clip(bound / spread / unit - observed, -_FAR, _FAR) for bound in (event.lower, event.upper)
    )
    # The simulator does best when it settles the signs first, and the tightest conditions early.
    order = np.lexsort([np.minimum(np.abs(lower), np.abs(upper)), ~selected])
    loadings = contrasts[order] @ gram
    return Constraints(
        loadings, observed[order], loadings @ contrasts[order].T, lower[order], upper[order], ~selected[order]
    )

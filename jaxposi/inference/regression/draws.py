"""A posterior known through weighted draws."""

import numpy as np
from numpy.typing import ArrayLike

from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree


class WeightedDraws(Pytree):
    """Draws along the first axis, with weights that sum to one. Its summaries are named as `Posterior`'s."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: ArrayLike) -> "WeightedDraws":
        """Equally weighted draws."""
        values = np.asarray(values)
        return cls(values, np.full(len(values), 1 / len(values)))

    def mean(self) -> np.ndarray:
        return self.weights @ self.values

    def covariance(self) -> np.ndarray:
        deviation = self.values - self.mean()
        return deviation.T * self.weights @ deviation

    def std(self) -> np.ndarray:
        return np.sqrt(self.weights @ (self.values - self.mean()) ** 2)

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        if self.values.size == 0:
            return self.mean(), self.mean()
        tails = [(1 - level) / 2, (1 + level) / 2]
        lower, upper = np.quantile(self.values, tails, axis=0, weights=self.weights, method="inverted_cdf")
        return lower, upper

    def lfsr(self) -> np.ndarray:
        return np.minimum(self.weights @ (self.values >= 0), self.weights @ (self.values <= 0))

    def resample(self, n: int) -> np.ndarray:
        """`n` equally weighted draws, taken systematically."""
        return self.values[np.searchsorted(np.cumsum(self.weights), (np.arange(n) + 0.5) / n)]

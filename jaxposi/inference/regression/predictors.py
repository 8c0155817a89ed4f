"""From the coefficients' posterior to that of the fitted means."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.arguments import read_matrix
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static

_DRAWS, _BLOCK_ROWS = 8000, 512


class Predictors(Pytree):
    """The methods take new rows X with the fit's columns, or None for the fit's own rows."""

    model: Array
    selected: Array  # (rows, selected columns), as given
    centre: Array
    response_centre: Array
    centre_se: WeightedDraws  # the standard error of the response's centre, for each draw of σ
    names: tuple[str, ...] = static()  # of all the columns

    def selected_names(self) -> tuple[str, ...]:
        return tuple(self.names[index] for index in self.model)

    def intercept(self, posterior: Posterior | WeightedDraws) -> np.ndarray:
        return self.response_centre - self.centre @ posterior.mean()

    def mean(self, posterior: Posterior | WeightedDraws, X: Any) -> np.ndarray:
        return self._centred(X) @ posterior.mean() + self.response_centre

    def std(self, posterior: Posterior | WeightedDraws, X: Any) -> np.ndarray:
        rows = self._centred(X)
        if isinstance(posterior, Posterior):
            variance = rows**2 @ posterior.var()
        else:
            variance = np.maximum(np.sum(rows @ posterior.covariance() * rows, axis=1), 0)
        return np.sqrt(variance + self.centre_se.weights @ self.centre_se.values**2)

    def interval(self, posterior: Posterior | WeightedDraws, X: Any, level: float) -> tuple[np.ndarray, ...]:
        rows, tails = self._centred(X), [0.5 - level / 2, 0.5 + level / 2]
        if isinstance(posterior, Posterior):
            coefficients = posterior.sample(jax.random.key(0), _DRAWS)
        else:
            coefficients = posterior.resample(_DRAWS)
        scores = np.random.default_rng(0).permutation(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS))
        centres = self.response_centre + self.centre_se.resample(_DRAWS) * scores
        ends = [
            np.quantile(rows[start : start + _BLOCK_ROWS] @ coefficients.T + centres, tails, axis=1)
            for start in range(0, len(rows), _BLOCK_ROWS)
        ]
        return tuple(np.concatenate(ends, axis=1))

    def _centred(self, X: Any) -> np.ndarray:
        if X is None:
            return self.selected - self.centre
        (matrix, names), wanted = read_matrix(X), self.selected_names()
        if hasattr(X, "columns") and len(set(names)) == len(names) and set(wanted) <= set(names):
            return matrix[:, [names.index(name) for name in wanted]] - self.centre
        if len(names) != len(self.names):
            raise ValueError(f"X must have the {len(self.names)} columns of the fit, not {len(names)}")
        return matrix[:, self.model] - self.centre

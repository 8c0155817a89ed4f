"""From the coefficients' posterior to that of the fitted means."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxposi.inference.eager_arguments import without_frame
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.arguments import check_complete, is_frame, read_candidates, read_variables
from jaxposi.inference.regression.coding import Term, column_names, encode, quoted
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
    terms: tuple[Term, ...] = static()  # of all the columns

    def selected_names(self) -> tuple[str, ...]:
        names = column_names(self.terms)
        return tuple(names[index] for index in self.model)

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
        if is_frame(X) and (found := self._by_name(X)) is not None:
            return found - self.centre
        matrix, size = read_candidates(without_frame(X), True).matrix, len(column_names(self.terms))
        if matrix.shape[1] != size:
            raise ValueError(f"X must have the {size} columns of the fit, not {matrix.shape[1]}")
        return matrix[:, self.model] - self.centre

    def _by_name(self, frame: Any) -> np.ndarray | None:
        """The selected columns, or None if the frame must be read by position."""
        variables, wanted = read_variables(frame), self.selected_names()
        given = {variable.name: variable for variable in variables}
        needed = [term for term in self.terms if set(wanted).intersection(term.column_names())]
        if absent := [term.name for term in needed if term.name not in given]:
            if len(variables) != len(column_names(self.terms)) or any(v.levels for v in variables):
                raise ValueError(f"X lacks the fit's columns {quoted(absent)}")
            return None
        if len(given) < len(variables):
            return None
        check_complete([given[term.name] for term in needed if given[term.name].values is not None])
        columns = np.hstack([np.empty((len(frame), 0)), *(encode(given[term.name], term) for term in needed)])
        names = column_names(needed)
        return columns[:, [names.index(name) for name in wanted]]

"""From the coefficients' posterior to that of the fitted means."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxposi.inference.eager_arguments import without_frame
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.coding import (
    Coding,
    check_complete,
    column_names,
    read_candidates,
    read_variables,
)
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.text_table import listed
from jaxposi.model.frame_columns import is_frame
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static

_DRAWS, _BLOCK_ROWS = 8000, 512


class FittedMeans(Pytree):
    """The methods take new rows X with the fit's columns, or None for the fit's own rows."""

    model: Array
    selected: Array  # (rows, selected columns), as given
    centre: Array
    response_centre: Array
    centre_se: WeightedDraws  # the standard error of the response's centre, for each draw of σ
    codings: tuple[Coding, ...] = static()  # of all the columns

    def selected_names(self) -> tuple[str, ...]:
        names = column_names(self.codings)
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
        matrix, size = read_candidates(without_frame(X), True).matrix, len(column_names(self.codings))
        if matrix.shape[1] != size:
            raise ValueError(f"X must have the {size} columns of the fit, not {matrix.shape[1]}")
        return matrix[:, self.model] - self.centre

    def _by_name(self, frame: Any) -> np.ndarray | None:
        """The selected columns, or None if the frame must be read by position."""
        variables, wanted = read_variables(frame), self.selected_names()
        given = dict(variables)
        needed = [coding for coding in self.codings if set(wanted).intersection(coding.column_names())]
        if absent := [coding.name for coding in needed if coding.name not in given]:
            if len(variables) != len(column_names(self.codings)) or any(v and v.levels for _, v in variables):
                raise ValueError(f"X lacks the fit's columns {listed(absent)}")
            return None
        if len(given) < len(variables):
            return None
        check_complete([variable for coding in needed if (variable := given[coding.name])])
        columns = np.hstack(
            [np.empty((len(frame), 0)), *(coding.encode(given[coding.name]) for coding in needed)]
        )
        names = column_names(needed)
        return columns[:, [names.index(name) for name in wanted]]

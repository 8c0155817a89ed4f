"""Rules that select the columns of a regression, and the events that they condition on."""

from typing import Any, NamedTuple

import numpy as np

from jaxposi.numerics.precision import Array, as_array, is_known_true
from jaxposi.numerics.pytree import Pytree, static


class Event(NamedTuple):
    """A selection event as one condition per column on the statistics `contrasts @ Xᵀy`.

    X has unit columns here. The statistic of a selected column lies outside `(lower, upper)`, and
    that of any other inside.
    """

    contrasts: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _amount(value: Any, name: str) -> Array:
    value = as_array(value, name)
    if value.ndim or is_known_true(~((value >= 0) & (value < np.inf))):
        raise ValueError(f"{name} must be one finite number that is not negative")
    return value * 1.0


class ColumnRule(Pytree):
    """A way to choose a submodel. Its methods take the design as unit `columns` and their `lengths`."""

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The sign of each selected column, and 0 for the rest."""
        raise NotImplementedError

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Event:
        """All the responses that would have led to the same report."""
        raise NotImplementedError


class Screen(ColumnRule):
    """Marginal screening: keeps column j when `|x_jᵀy| / ‖x_j‖ ≥ threshold`.

    The threshold is in the units of y, so `2 * sigma` screens at |z| ≥ 2. Inference conditions on
    which columns were kept, and not on their signs.
    """

    threshold: Array

    def __post_init__(self) -> None:
        self._set(threshold=_amount(self.threshold, "threshold"))

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        scores = y @ columns
        return np.copysign(np.abs(scores) >= float(self.threshold), scores)

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Event:
        bound = np.full(len(signs), float(self.threshold))
        return Event(np.eye(len(signs)), -bound, bound)


class Lasso(ColumnRule):
    """Keeps the nonzero coefficients of the minimiser of `½‖y − Xβ‖² + penalty ‖β‖₁`.

    `penalty` is n times scikit-learn's `alpha`. With `standardize` it applies to columns scaled to unit
    length, and is in the units of y. Inference conditions on which columns were kept and on their signs.
    """

    penalty: Array
    standardize: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._set(penalty=_amount(self.penalty, "penalty"))
        if is_known_true(self.penalty == 0):
            raise ValueError("penalty must be positive; Screen(0) keeps every column")

    def _penalties(self, lengths: np.ndarray) -> np.ndarray:
        """On the coefficients of unit columns."""
        return float(self.penalty) / (np.ones_like(lengths) if self.standardize else lengths)

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        from scipy.optimize import nnls

        # The residual is the projection of y on {r : |Xᵀr| ≤ penalty}. Lawson and Hanson reduce that
        # to nonnegative least squares, whose active set is exact where coordinate descent's is not.
        size = np.linalg.norm(y) or 1.0
        both = np.hstack([columns, -columns])
        excess = (y @ both - np.tile(self._penalties(lengths), 2)) / size
        multipliers, _ = nnls(np.vstack([both, excess]), np.r_[np.zeros(len(y)), 1], maxiter=20 * len(excess))
        return np.sign(np.subtract(*multipliers.reshape(2, -1)))

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Event:
        """The conditions of Lee, Sun, Sun and Taylor (2016).

        The least-squares coefficients exceed their shrinkage, and the residual's correlations with
        the other columns stay within the penalty.
        """
        kept, dropped = np.flatnonzero(signs), np.flatnonzero(signs == 0)
        penalties = self._penalties(lengths)
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        contrasts = np.eye(len(signs))
        contrasts[np.ix_(kept, kept)] = inverse
        contrasts[np.ix_(dropped, kept)] = -gram[np.ix_(dropped, kept)] @ inverse
        shift = contrasts @ (signs * penalties)
        lower = np.select([signs > 0, signs < 0], [-np.inf, shift], shift - penalties)
        upper = np.select([signs < 0, signs > 0], [np.inf, shift], shift + penalties)
        return Event(contrasts, lower, upper)

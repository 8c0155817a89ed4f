"""Rules that select the columns of a regression, and the events that they condition on."""

import itertools
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxposi.numerics.arguments import as_array, is_known_true
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static

# A unit column with less than this left, after the chosen ones are taken out, adds nothing new.
_DEPENDENT = 1e-5


class Box(NamedTuple):
    """A selection event as one condition per column on the statistics `contrasts @ Xᵀy`.

    X has unit columns here. The statistic of a selected column lies outside `(lower, upper)`, and
    that of any other inside.
    """

    contrasts: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def distance_to_edge(self, signs: np.ndarray, scores: np.ndarray, change: np.ndarray) -> float:
        """How many times `change` can be added to `scores = Xᵀy` before the model or its signs change."""
        least = np.select([signs > 0, signs < 0], [self.upper, -np.inf], self.lower)
        most = np.select([signs > 0, signs < 0], [np.inf, self.lower], self.upper)
        return _distance_to_bounds(self.contrasts @ scores, self.contrasts @ change, least, most)


class Cone(NamedTuple):
    """An event with more conditions than columns: `faces @ contrasts @ Xᵀy ≥ 0`, for unit columns."""

    contrasts: np.ndarray
    faces: np.ndarray

    def distance_to_edge(self, signs: np.ndarray, scores: np.ndarray, change: np.ndarray) -> float:
        """As for a `Box`."""
        values, rates = (self.faces @ (self.contrasts @ x) for x in (scores, change))
        return _distance_to_bounds(values, rates, 0.0, np.inf)


def _distance_to_bounds(values: np.ndarray, rates: np.ndarray, least: Array, most: Array) -> float:
    moves = np.abs(rates) > 1e-10  # the rest is rounding error
    return float(np.min((np.where(rates > 0, most, least) - values)[moves] / rates[moves], initial=np.inf))


def _not_negative(value: Any, name: str) -> Array:
    value = as_array(value, name)
    if value.ndim or is_known_true(~((value >= 0) & (value < np.inf))):
        raise ValueError(f"{name} must be one finite number that is not negative")
    return value * 1.0


class ColumnRule(Pytree):
    """A way to choose a submodel. Its methods take the design as unit `columns` and their `lengths`."""

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The sign of each selected column, and 0 for the rest."""
        raise NotImplementedError

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Box | Cone:
        """All the responses that would have led to the same report."""
        raise NotImplementedError

    def has_event(self) -> bool:
        """Whether that set is known, so that the fixed kind can condition on it."""
        return True


class Screen(ColumnRule):
    """Marginal screening: keeps column j when `|x_jᵀy| / ‖x_j‖ ≥ threshold`.

    The threshold is in the units of y, so `2 * sigma` screens at |z| ≥ 2. The fixed kind conditions on
    which columns were kept.
    """

    threshold: Array

    def __post_init__(self) -> None:
        self._set(threshold=_not_negative(self.threshold, "threshold"))

    def thresholds(self, lengths: np.ndarray) -> np.ndarray:
        return np.full(len(lengths), float(self.threshold))

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        scores = y @ columns
        return np.copysign(np.abs(scores) >= float(self.threshold), scores)

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Box:
        bound = self.thresholds(lengths)
        return Box(np.eye(len(signs)), -bound, bound)


class Lasso(ColumnRule):
    """Keeps the nonzero coefficients of the minimiser of `½‖y − Xβ‖² + penalty ‖β‖₁`.

    The fixed kind conditions on which columns were kept, and with a given prior on their signs too.

    Attributes:
        penalty: n times scikit-learn's `alpha`, or `"cv"` for the penalty with the least error in
            ten-fold cross-validation. `"cv"` needs the random kind.
        standardize: Whether the penalty applies to columns scaled to unit length, and so is in the
            units of y. The default is true for `"cv"` and false for a number.
    """

    penalty: Array
    standardize: bool | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.standardize is None:
            self._set(standardize=not self.has_event())
        if self.has_event():
            self._set(penalty=_not_negative(self.penalty, "penalty"))
            if is_known_true(self.penalty == 0):
                raise ValueError("penalty must be positive; Screen(0) keeps every column")
        elif self.penalty != "cv":
            raise ValueError(f"penalty must be a number or 'cv', not {self.penalty!r}")

    def has_event(self) -> bool:
        return not isinstance(self.penalty, str)

    def thresholds(self, lengths: np.ndarray) -> np.ndarray:
        """The penalties on unit columns. Orthogonal ones are kept where `|x_jᵀy|` exceeds them."""
        return float(self.penalty) / (np.ones_like(lengths) if self.standardize else lengths)

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        from scipy.optimize import nnls

        # The residual is the projection of y on {r : |Xᵀr| ≤ penalty}. Lawson and Hanson reduce that
        # to nonnegative least squares, whose active set is exact where coordinate descent's is not.
        size = np.linalg.norm(y) or 1.0
        both = np.hstack([columns, -columns])
        excess = (y @ both - np.tile(self.thresholds(lengths), 2)) / size
        multipliers, _ = nnls(np.vstack([both, excess]), np.r_[np.zeros(len(y)), 1], maxiter=20 * len(excess))
        return np.sign(np.subtract(*multipliers.reshape(2, -1)))

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Box:
        """The conditions of Lee, Sun, Sun and Taylor (2016).

        The least-squares coefficients exceed their shrinkage, and the residual's correlations with
        the other columns stay within the penalty.
        """
        kept, dropped = np.flatnonzero(signs), np.flatnonzero(signs == 0)
        penalties = self.thresholds(lengths)
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        contrasts = np.eye(len(signs))
        contrasts[np.ix_(kept, kept)] = inverse
        contrasts[np.ix_(dropped, kept)] = -gram[np.ix_(dropped, kept)] @ inverse
        shift = contrasts @ (signs * penalties)
        lower = np.select([signs > 0, signs < 0], [-np.inf, shift], shift - penalties)
        upper = np.select([signs < 0, signs > 0], [np.inf, shift], shift + penalties)
        return Box(contrasts, lower, upper)


def forward_path(columns: np.ndarray, y: np.ndarray) -> Iterator[tuple[int, float]]:
    """The unit columns in order of entry, each with the signed root of its drop in the sum of squares."""
    remainders = columns
    while (usable := (norms := np.linalg.norm(remainders, axis=0)) > _DEPENDENT).any():
        scores = y @ remainders / np.where(usable, norms, 1)
        best = int(np.argmax(np.where(usable, np.abs(scores), -1)))
        yield best, scores[best]
        direction = remainders[:, best] / norms[best]
        remainders = remainders - np.outer(direction, direction @ remainders)


class Stepwise(ColumnRule):
    """Forward selection: each step adds the column that lowers the residual sum of squares most.

    The fixed kind conditions on the columns, and with a given prior on their order and signs of entry too.

    Attributes:
        steps: How many columns to add. `None` stops when BIC would rise, and needs the random kind.
            With as many columns as rows it uses the extended BIC, which charges `log n + log p` a column.
    """

    steps: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, Integral) and self.steps >= 1):
            raise ValueError(f"steps must be a whole number of at least 1, or None, not {self.steps!r}")

    def has_event(self) -> bool:
        return self.steps is not None

    def signs(self, columns: np.ndarray, lengths: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each sign is multiplied by the step at which its column entered."""
        signs = np.zeros(len(lengths))
        for step, (column, score) in enumerate(itertools.islice(forward_path(columns, y), self.steps), 1):
            signs[column] = np.copysign(step, score)
        if (taken := np.count_nonzero(signs)) != self.steps:
            raise ValueError(f"steps is {self.steps}, but X has only {taken} independent columns")
        return signs

    def event(self, gram: np.ndarray, lengths: np.ndarray, signs: np.ndarray) -> Cone:
        """The conditions of Tibshirani, Taylor, Lockhart and Tibshirani (2016): each entrant beat its rivals.

        The statistics are the entrants' scores, from the last step to the first, and then the other
        columns' scores on the final residual.
        """
        order = np.argsort(np.where(signs, np.abs(signs), np.inf), kind="stable")
        size, steps = len(signs), np.count_nonzero(signs)
        # Row j writes column j's score in terms of the statistics.
        parts = np.eye(size)
        parts[:, :steps] = np.linalg.cholesky(gram[np.ix_(order, order)])[:, :steps]
        entrants = np.sign(signs[order, None]) * np.eye(size)
        faces = [entrants[steps - 1]]
        for step in range(steps):
            norms = np.sqrt(1 - np.sum(parts[step + 1 :, :step] ** 2, axis=1, keepdims=True))
            rivals = parts[step + 1 :] * (np.arange(size) >= step) / norms
            faces += [entrants[step] - rivals, entrants[step] + rivals]
        backwards = np.r_[steps - 1 : -1 : -1, steps:size]
        return Cone(np.linalg.solve(parts, np.eye(size)[order])[backwards], np.vstack(faces)[:, backwards])


class Columns(ColumnRule):
    """A model that was chosen elsewhere, in any way. It needs the random kind.

    Attributes:
        indices_or_names: The columns to keep, or a boolean mask. Indices count coded columns, and the
            name of a categorical column stands for all of its indicators. Results are in X's order.
    """

    indices_or_names: Any = static()

    def __post_init__(self) -> None:
        wanted = tuple(np.asarray(self.indices_or_names, object).ravel())
        if isinstance(self.indices_or_names, set | frozenset):
            wanted = tuple(self.indices_or_names)
        wanted = tuple(entry.item() if isinstance(entry, np.generic) else entry for entry in wanted)
        if others := [entry for entry in wanted if not isinstance(entry, int | str)]:
            raise ValueError(f"Columns takes indices or names, not {others[0]!r}")
        self._set(indices_or_names=wanted)

    def has_event(self) -> bool:
        return False

"""X and y, reduced to what inference needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxposi.inference.text_table import listed

# Unit columns count as dependent when a combination of them is shorter than this.
_COLLINEAR = 1e-6
_MAX_REDUCED_VALUES = 5 * 10**7
_BLOCK_VALUES = 2**16


class Design(NamedTuple):
    """The centred problem in an orthonormal basis of X's span, with unit columns and no constant ones."""

    columns: np.ndarray  # (rank, p)
    response: np.ndarray  # (rank,)
    residual_norm: float  # of the full model
    rows: int  # less one for an intercept
    lengths: np.ndarray  # (p,): the columns' norms before scaling
    positions: np.ndarray  # (p,): where the columns are in the user's X
    names: np.ndarray  # (p,)

    @property
    def residual_df(self) -> int:
        return self.rows - len(self.columns)

    def estimated_sigma(self) -> float:
        """The full model's residual standard deviation. If it leaves no residual, y's own."""
        if self.residual_df < 1 and self.response.any():
            return float(np.linalg.norm(self.response)) / self.rows**0.5
        if self.residual_norm <= 1e-12 * np.linalg.norm(self.response):
            raise ValueError(
                "sigma must be given: X fits y exactly, or y is constant, so there is no noise to measure"
            )
        return self.residual_norm / self.residual_df**0.5

    def is_orthogonal(self) -> bool:
        """Whether the columns' singular values are all 1. Single precision is near enough."""
        rank, size = self.columns.shape
        return rank == size and np.allclose(np.sum(self.columns**2, axis=1), 1, rtol=0, atol=1e-6)

    def estimator(self, chosen: np.ndarray) -> np.ndarray:
        """The map from a response to its least-squares coefficients on these columns, in the user's units."""
        return np.linalg.pinv(self.columns[:, chosen]) / self.lengths[chosen, None]

    def least_squares(self, chosen: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of these columns, and their standard errors."""
        estimator = self.estimator(chosen)
        return estimator @ self.response, sigma * np.linalg.norm(estimator, axis=1)

    def collinear_names(self, among: np.ndarray) -> str:
        """The columns of one linear dependence among these, listed; empty if they are independent."""
        among = among[: len(self.columns) + 1]
        _, singular, basis = np.linalg.svd(self.columns[:, among])
        if (singular > _COLLINEAR).sum() == len(among):
            return ""
        return listed(self.names[among[np.abs(basis[-1]) > 1e-4]].tolist())


def _compress(X: np.ndarray, y: np.ndarray, size: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """A matrix, no taller than wide, with the inner products of `[X, y] / size`. X is read in blocks."""
    step = max(_BLOCK_VALUES // len(size), 8 * len(size))

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, len(X), step):
            yield np.column_stack([X[start : start + step], y[start : start + step]]) / size

    centre = sum(block.sum(0) for block in blocks()) / len(X) if fit_intercept else 0.0
    data = np.empty((0, len(size)))
    for block in blocks():
        data = np.vstack([data, block - centre])
        data = np.asarray(np.linalg.qr(data, mode="r")) if len(data) > len(size) else data
    return data


def reduce_design(X: np.ndarray, y: np.ndarray, names: list[str], fit_intercept: bool) -> Design:
    if min(X.shape) * X.shape[1] > _MAX_REDUCED_VALUES:
        raise ValueError(
            f"X of shape {X.shape} is too large: "
            f"min(rows, columns) × columns may be at most {_MAX_REDUCED_VALUES:,}"
        )
    low, high = np.append(X.min(0), y.min()), np.append(X.max(0), y.max())
    size = np.where((low == 0) & (high == 0), 1, np.maximum(-low, high))
    # Centring leaves only rounding error in a constant column.
    varies = high / size - low / size > 2e-14 if fit_intercept else (low != 0) | (high != 0)
    positions = np.flatnonzero(varies[:-1])
    if positions.size == 0:
        raise ValueError("X must have a column that is not constant")
    data = _compress(X, y, size, fit_intercept)
    response, lengths = data[:, -1] * size[-1] * varies[-1], np.linalg.norm(data[:, positions], axis=0)
    basis, singular, rotation = np.linalg.svd(data[:, positions] / lengths, full_matrices=False)
    spans = singular > _COLLINEAR
    fitted = response @ basis[:, spans]
    return Design(
        columns=singular[spans, None] * rotation[spans],
        response=fitted,
        residual_norm=float(np.linalg.norm(response - basis[:, spans] @ fitted)),
        rows=len(X) - bool(fit_intercept),
        lengths=lengths * size[positions],
        positions=positions,
        names=np.array(names, object)[positions],
    )

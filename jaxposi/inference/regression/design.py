"""A user's X and y, checked and reduced to what inference needs."""

from typing import Any, NamedTuple

import numpy as np

from jaxposi.inference.eager_arguments import eager_array

# Unit columns count as dependent when a combination of them is shorter than this.
_COLLINEAR = 1e-6
_MAX_REDUCED_VALUES = 5 * 10**7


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
        """The full model's residual standard deviation."""
        if self.residual_df < 1:
            raise ValueError(
                f"sigma must be given: X has rank {len(self.columns)}, so no rows are left to estimate it"
            )
        if self.residual_norm <= 1e-12 * np.linalg.norm(self.response):
            raise ValueError(
                "sigma must be given: X fits y exactly, or y is constant, so there is no noise to measure"
            )
        return self.residual_norm / self.residual_df**0.5

    def collinear_names(self, among: np.ndarray) -> str:
        """The columns of one linear dependence among these, listed; empty if they are independent."""
        among = among[: len(self.columns) + 1]
        _, singular, basis = np.linalg.svd(self.columns[:, among])
        if (singular > _COLLINEAR).sum() == len(among):
            return ""
        names = self.names[among[np.abs(basis[-1]) > 1e-4]].tolist()
        return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def read_matrix(X: Any) -> tuple[np.ndarray, list[str]]:
    """An array or a data frame as finite float64, and its column names."""
    names = [str(name) for name in getattr(X, "columns", ())]
    try:
        matrix = eager_array(X, "X", finite=False)
    except ValueError:
        for label in getattr(X, "columns", ()):
            eager_array(X[label], f"X's column {label!r}", finite=False)
        raise
    if matrix.ndim == 1:
        matrix, names = matrix[:, None], [str(getattr(X, "name", None) or "x0")]
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"X must be a matrix with at least one row and column, not of shape {matrix.shape}")
    names = names or [f"x{index}" for index in range(matrix.shape[1])]
    for index in np.flatnonzero(~np.isfinite(matrix).all(0))[:1]:
        eager_array(matrix[:, index], f"X's column {names[index]!r}")
    return matrix, names


def read_response(y: Any, rows: int) -> np.ndarray:
    y = eager_array(y, "y")
    if y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one value for each of X's {rows} rows, but has shape {y.shape}")
    return y.ravel()


def reduce_design(X: np.ndarray, y: np.ndarray, names: list[str], fit_intercept: bool) -> Design:
    if min(X.shape) * X.shape[1] > _MAX_REDUCED_VALUES:
        raise ValueError(
            f"X of shape {X.shape} is too large: "
            f"min(rows, columns) × columns may be at most {_MAX_REDUCED_VALUES:,}"
        )
    data = np.column_stack([X, y])
    size = np.abs(data).max(0)
    data /= np.where(size > 0, size, 1)
    if fit_intercept:
        data -= data.mean(0)
    # Centring leaves only rounding error in a constant column.
    varies = np.abs(data).max(0) > 1e-14
    positions = np.flatnonzero(varies[:-1])
    if positions.size == 0:
        raise ValueError("X must have a column that is not constant")
    data = np.asarray(np.linalg.qr(data, mode="r")) if len(data) > data.shape[1] else data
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

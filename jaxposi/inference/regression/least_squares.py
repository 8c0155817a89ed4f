"""The selected model's ordinary fit, and its naive and PoSI intervals."""

import math

import numpy as np
from scipy import special

from jaxposi.inference.frequentist.posi import posi_constant, scheffe_bound
from jaxposi.inference.regression.design import Design
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static

# Beyond these many columns K is simulated with fewer draws, and then gives way to Scheffé's bound.
_QUICK_POSI_COLUMNS, _MOST_POSI_COLUMNS = 17, 20


class LeastSquares(Pytree):
    """σ is known and `df` infinite, or estimated: from the full model, or if need be the selected one."""

    estimate: Array
    se: Array
    df: Array
    columns: Array  # the whole design, reduced
    # PoSI needs an estimate of σ that the selection has not touched.
    allows_posi: bool = static()

    def naive_ends(self, level: float) -> dict[str, np.ndarray]:
        return self._ends("naive", special.stdtrit(self.df, (1 + level) / 2))

    def posi_ends(
        self, level: float, max_size: int | None, is_asked: bool
    ) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
        """The intervals, if they inform or are asked for, and notes on their constant."""
        (rank, size), df, selected = self.columns.shape, float(self.df), len(self.estimate)
        if not selected:
            return self._ends("posi", 0.0), ()
        if not self.allows_posi:
            if is_asked:
                raise ValueError("PoSI needs sigma, since the full model leaves no rows to estimate it")
            return {}, ()
        if max_size is not None and max_size < selected:
            raise ValueError(f"max_size must be at least the size of the selected model, {selected}")
        if max_size is None and size > _MOST_POSI_COLUMNS:
            if not is_asked:
                return {}, ()
            bound = scheffe_bound(rank, level, df)
            note = f"PoSI: Scheffé's bound, K = {bound:.3f}, since {size} columns have too many submodels."
            return self._ends("posi", bound), (note,)
        draws = 1000 if size > _QUICK_POSI_COLUMNS else None
        constant = posi_constant(self.columns, level, df, max_size=max_size, draws=draws)
        return self._ends("posi", constant), (f"PoSI: K = {constant:.3f} ± {constant.standard_error:.3f}.",)

    def _ends(self, prefix: str, multiple: float) -> dict[str, np.ndarray]:
        half = multiple * self.se
        return {f"{prefix}_lower": self.estimate - half, f"{prefix}_upper": self.estimate + half}


def fit_least_squares(design: Design, chosen: np.ndarray, sigma: float, knows_sigma: bool) -> LeastSquares:
    df = math.inf if knows_sigma else design.residual_df
    allows_posi = df > 0
    if not allows_posi:
        df = design.rows - len(chosen)
        fitted = (
            design.columns[:, chosen] * design.lengths[chosen] @ design.estimator(chosen) @ design.response
        )
        sigma = float(np.linalg.norm(design.response - fitted)) / df**0.5 if df else math.nan
    return LeastSquares(*design.least_squares(chosen, sigma), df, design.columns, allows_posi)

"""The selected model's ordinary fit, and its naive and PoSI intervals."""

import numpy as np
from scipy import special

from jaxposi.inference.frequentist.posi import posi_constant, scheffe_bound
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree

# Beyond these many columns K is simulated with fewer draws, and then gives way to Scheffé's bound.
_QUICK_POSI_COLUMNS, _MOST_POSI_COLUMNS = 17, 20


class LeastSquares(Pytree):
    """σ is known, and `df` infinite, or else estimated from the full model."""

    estimate: Array
    se: Array
    df: Array
    columns: Array  # the whole design, reduced

    def naive_ends(self, level: float) -> dict[str, np.ndarray]:
        return self._ends("naive", special.stdtrit(self.df, (1 + level) / 2))

    def posi_ends(self, level: float, max_size: int | None) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
        """The intervals, and notes on their constant."""
        (rank, size), df, selected = self.columns.shape, float(self.df), len(self.estimate)
        if not selected:
            return self._ends("posi", 0.0), ()
        if max_size is not None and max_size < selected:
            raise ValueError(f"max_size must be at least the size of the selected model, {selected}")
        if max_size is None and size > _MOST_POSI_COLUMNS:
            bound = scheffe_bound(rank, level, df)
            note = f"PoSI: Scheffé's bound, K = {bound:.3f}, since {size} columns have too many submodels."
            return self._ends("posi", bound), (note,)
        draws = 1000 if size > _QUICK_POSI_COLUMNS else None
        constant = posi_constant(self.columns, level, df, max_size=max_size, draws=draws)
        return self._ends("posi", constant), (f"PoSI: K = {constant:.3f} ± {constant.standard_error:.3f}.",)

    def _ends(self, prefix: str, multiple: float) -> dict[str, np.ndarray]:
        half = multiple * self.se
        return {f"{prefix}_lower": self.estimate - half, f"{prefix}_upper": self.estimate + half}

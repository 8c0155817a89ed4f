"""What `regression` returns."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.frequentist.posi import posi_constant, scheffe_bound
from jaxposi.inference.posterior import Posterior
from jaxposi.inference.regression.design import read_matrix
from jaxposi.inference.regression.diagnostics import Diagnostics
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static

_FITTED_DRAWS, _FITTED_ROWS = 8000, 512
# Beyond these many columns a summary simulates K with fewer draws, and then settles for Scheffé's bound.
_QUICK_POSI_COLUMNS, _MOST_POSI_COLUMNS = 17, 20


class LeastSquares(Pytree):
    """The selected model's ordinary fit, with σ known or estimated from the full model."""

    estimate: Array
    se: Array
    df: Array
    columns: Array  # the whole design, reduced


class Predictors(Pytree):
    """What fitted means need besides the coefficients."""

    selected: Array  # (rows, selected columns), as given
    centre: Array
    response_centre: Array
    centre_se: Array  # the posterior standard deviation of the response's centre, per unit of σ
    names: tuple[str, ...] = static()  # of all the columns


class RegressionFit(Pytree):
    """The posterior of the selected submodel's coefficients, `β_M = (X_MᵀX_M)⁻¹X_MᵀXβ`.

    Attributes:
        model: The indices of the selected columns. Every summary has an entry for each.
        posterior: The exact `Posterior` if the design is orthogonal and σ is known. Otherwise
            weighted draws, as `posterior.values` and `posterior.weights`.
        sigma: The known σ, or its posterior mean.
        diagnostics: The sampler's `ess`, `r_hat`, `mcse` and `simulator_error`; `None` if exact.
    """

    model: Array
    posterior: Posterior | WeightedDraws
    sigma: Array
    diagnostics: Diagnostics | None
    least_squares: LeastSquares
    predictors: Predictors
    sigma_draws: WeightedDraws
    description: str = static()
    jax_dtype: np.dtype | None = static()

    @property
    def names(self) -> tuple[str, ...]:
        """The selected columns' names: a data frame's own, or else `x0`, `x1` and so on."""
        return tuple(self.predictors.names[index] for index in self.model)

    def mean(self) -> Array:
        """The posterior mean of each coefficient."""
        return self._for_caller(self.posterior.mean())

    def std(self) -> Array:
        """The posterior standard deviation of each coefficient."""
        return self._for_caller(self.posterior.std())

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)` for each coefficient, with equal tails."""
        return self._for_caller(self.posterior.interval(fraction(level, "level")))

    def lfsr(self) -> Array:
        """The local false sign rate of each coefficient, `min(Pr(β ≥ 0), Pr(β ≤ 0))`."""
        return self._for_caller(self.posterior.lfsr())

    def intercept(self) -> Array:
        """The posterior mean of the intercept; 0 if none was fitted."""
        return self._for_caller(
            self.predictors.response_centre - self.predictors.centre @ self.posterior.mean()
        )

    def fitted_mean(self, X: Any = None) -> Array:
        """The posterior mean of `X_M β_M` plus the intercept, for the rows of X or, by default, the fit's."""
        return self._for_caller(self._centred(X) @ self.posterior.mean() + self.predictors.response_centre)

    def fitted_std(self, X: Any = None) -> Array:
        """The posterior standard deviation of the fitted means. It leaves out a new response's noise."""
        rows, sigma = self._centred(X), self.sigma_draws
        if isinstance(self.posterior, Posterior):
            variance = rows**2 @ self.posterior.var()
        else:
            variance = np.maximum(np.sum(rows @ self.posterior.covariance() * rows, axis=1), 0)
        return self._for_caller(
            np.sqrt(variance + self.predictors.centre_se**2 * (sigma.weights @ sigma.values**2))
        )

    def fitted_interval(self, X: Any = None, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)` for the fitted means, with equal tails, from draws."""
        rows, level = self._centred(X), fraction(level, "level")
        if isinstance(self.posterior, Posterior):
            coefficients = self.posterior.sample(jax.random.key(0), _FITTED_DRAWS)
        else:
            coefficients = self.posterior.resample(_FITTED_DRAWS)
        scores = np.random.default_rng(0).permutation(
            special.ndtri((np.arange(_FITTED_DRAWS) + 0.5) / _FITTED_DRAWS)
        )
        noise = self.predictors.centre_se * self.sigma_draws.resample(_FITTED_DRAWS) * scores
        ends = [
            np.quantile(
                rows[start : start + _FITTED_ROWS] @ coefficients.T + noise,
                [0.5 - level / 2, 0.5 + level / 2],
                1,
            )
            for start in range(0, len(rows), _FITTED_ROWS)
        ]
        return self._for_caller(tuple(np.concatenate(ends, axis=1) + self.predictors.response_centre))

    def summary(self, level: float = 0.95, *, max_size: int | None = None) -> CoefficientTable:
        """The naive, adjusted and PoSI intervals side by side.

        Args:
            level: The level of all three.
            max_size: The most columns that the selection could have kept, if it was limited in
                advance. It narrows PoSI's intervals. Without it they use Scheffé's bound beyond 20 columns.
        """
        level = fraction(level, "level")
        table = self._table(level)
        if not self.names:
            return CoefficientTable(table.title, (), table.columns | self._ends("posi", 0.0), table.notes)
        constant, note = self._posi(level, max_size)
        return CoefficientTable(
            table.title, table.names, table.columns | self._ends("posi", constant), (*table.notes, note)
        )

    def to_frame(self, level: float = 0.95) -> Any:
        """The estimates, intervals and diagnostics as a data frame. `summary().to_frame()` adds PoSI."""
        return self._table(fraction(level, "level")).to_frame()

    def __repr__(self) -> str:
        return repr(self._table(0.95))

    def _repr_html_(self) -> str:
        return self._table(0.95)._repr_html_()

    def _for_caller(self, result: Any) -> Any:
        return (
            result
            if self.jax_dtype is None
            else jax.tree.map(lambda x: jnp.asarray(x, self.jax_dtype), result)
        )

    def _centred(self, X: Any) -> np.ndarray:
        if X is None:
            return self.predictors.selected - self.predictors.centre
        matrix, names = read_matrix(X)
        if hasattr(X, "columns") and len(set(names)) == len(names) and set(self.names) <= set(names):
            return matrix[:, [names.index(name) for name in self.names]] - self.predictors.centre
        if len(names) != len(self.predictors.names):
            raise ValueError(
                f"X must have the {len(self.predictors.names)} columns of the fit, not {len(names)}"
            )
        return matrix[:, self.model] - self.predictors.centre

    def _ends(self, prefix: str, multiple: float) -> dict[str, np.ndarray]:
        estimate, half = self.least_squares.estimate, multiple * self.least_squares.se
        return {f"{prefix}_lower": estimate - half, f"{prefix}_upper": estimate + half}

    def _posi(self, level: float, max_size: int | None) -> tuple[float, str]:
        columns, df = self.least_squares.columns, float(self.least_squares.df)
        rank, size = columns.shape
        if max_size is not None and max_size < len(self.model):
            raise ValueError(f"max_size must be at least the size of the selected model, {len(self.model)}")
        if max_size is None and size > _MOST_POSI_COLUMNS:
            bound = scheffe_bound(rank, level, df)
            return (
                bound,
                f"PoSI: Scheffé's bound, K = {bound:.3f}, since {size} columns have too many submodels.",
            )
        draws = 1000 if size > _QUICK_POSI_COLUMNS else None
        constant = posi_constant(columns, level, df, max_size=max_size, draws=draws)
        return constant, f"PoSI: K = {constant:.3f} ± {constant.standard_error:.3f}."

    def _table(self, level: float) -> CoefficientTable:
        lower, upper = self.posterior.interval(level)
        columns = {
            "estimate": self.least_squares.estimate,
            "se": self.least_squares.se,
            **self._ends("naive", special.stdtrit(self.least_squares.df, (1 + level) / 2)),
            "post_mean": self.posterior.mean(),
            "post_sd": self.posterior.std(),
            "post_lower": lower,
            "post_upper": upper,
        }
        origin = "given" if self.least_squares.df == math.inf else "estimated"
        notes = [f"{100 * level:g}% intervals. σ = {self.sigma:.4g} ({origin})."]
        if report := self.diagnostics:
            columns |= {"ess": report.ess, "r_hat": report.r_hat, "mcse": report.mcse}
            worst = np.max(report.mcse / np.maximum(columns["post_sd"], 1e-300))
            notes.append(
                f"Sampled: effective size ≥ {report.ess.min():,.0f}, R-hat ≤ {report.r_hat.max():.3f}, "
                f"Monte Carlo error ≤ {worst:.3f} sd, simulator error {report.simulator_error:.1%}."
            )
        elif self.names:
            notes.append("Exact, since the design is orthogonal and σ is known.")
        else:
            notes = [
                "No column was selected, so there is nothing to estimate. Lower the threshold or penalty."
            ]
        return CoefficientTable(self.description, self.names, columns, tuple(notes))

"""What `regression` returns."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.fitted_means import FittedMeans
from jaxposi.inference.regression.least_squares import LeastSquares
from jaxposi.inference.regression.mcmc.diagnostics import Diagnostics
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static


class RegressionFit(Pytree):
    """The posterior of the selected submodel's coefficients, `β_M = (X_MᵀX_M)⁻¹X_MᵀXβ`.

    Attributes:
        model: The indices of the selected columns, among the coded ones. Every summary has an entry
            for each.
        posterior: The exact `Posterior` if the design is orthogonal, and σ and the prior are given.
            Otherwise weighted draws, as `posterior.values` and `posterior.weights`.
        sigma: The known σ, or its posterior mean.
        prior: The prior that was given, or the posterior mean of the one that was learned, as a
            `NormalMixture` in z units. `None` if it was to be learned and nothing was selected, and
            for the probability-matching prior.
        diagnostics: The sampler's `ess`, `r_hat`, `mcse` and `simulator_error`; `None` if no chain ran.
    """

    model: Array
    posterior: Posterior | WeightedDraws
    sigma: Array
    prior: Prior | None
    diagnostics: Diagnostics | None
    least_squares: LeastSquares
    fitted: FittedMeans
    description: str = static()
    notes: tuple[str, ...] = static()
    jax_dtype: np.dtype | None = static()

    @property
    def names(self) -> tuple[str, ...]:
        """The selected columns' names: a data frame's own, `site[north]` for a category, or `x0`, `x1`, …."""
        return self.fitted.selected_names()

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
        return self._for_caller(self.fitted.intercept(self.posterior))

    def fitted_mean(self, X: Any = None) -> Array:
        """The posterior mean of `X_M β_M` plus the intercept, for the rows of X or, by default, the fit's."""
        return self._for_caller(self.fitted.mean(self.posterior, X))

    def fitted_std(self, X: Any = None) -> Array:
        """The posterior standard deviation of the fitted means. It leaves out a new response's noise."""
        return self._for_caller(self.fitted.std(self.posterior, X))

    def fitted_interval(self, X: Any = None, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)` for the fitted means, with equal tails, from draws."""
        return self._for_caller(self.fitted.interval(self.posterior, X, fraction(level, "level")))

    def summary(
        self, level: float = 0.95, *, posi: bool | None = None, max_size: int | None = None
    ) -> CoefficientTable:
        """The adjusted, naive and PoSI intervals side by side.

        Args:
            level: The level of all three.
            posi: Whether to give PoSI's intervals. By default they are left out where they would rest
                on Scheffé's bound, which is beyond 20 columns unless `max_size` is given.
            max_size: The most columns that the selection could have kept, if it was limited in
                advance. It narrows PoSI's intervals.
        """
        level = fraction(level, "level")
        table = self._table(level)
        if posi is not None and not posi:
            return table
        ends, notes = self.least_squares.posi_ends(level, max_size, bool(posi) or max_size is not None)
        return CoefficientTable(table.title, table.names, table.columns | ends, table.notes + notes)

    def to_frame(self, level: float = 0.95) -> Any:
        """The estimates, intervals and diagnostics as a data frame. `summary().to_frame()` adds PoSI."""
        return self._table(fraction(level, "level")).to_frame()

    def __repr__(self) -> str:
        return repr(self._table(0.95))

    def _repr_html_(self) -> str:
        return self._table(0.95)._repr_html_()

    def _for_caller(self, result: Any) -> Any:
        if self.jax_dtype is None:
            return result
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, self.jax_dtype), result)

    def _table(self, level: float) -> CoefficientTable:
        lower, upper = self.posterior.interval(level)
        columns = {
            "post_mean": self.posterior.mean(),
            "post_sd": self.posterior.std(),
            "post_lower": lower,
            "post_upper": upper,
            "estimate": self.least_squares.estimate,
            "se": self.least_squares.se,
            **self.least_squares.naive_ends(level),
        }
        origin = "given" if self.least_squares.df == math.inf else "estimated"
        notes = [f"{100 * level:g}% intervals. σ = {self.sigma:.4g} ({origin})."]
        if diagnostics := self.diagnostics:
            columns |= {"ess": diagnostics.ess, "r_hat": diagnostics.r_hat, "mcse": diagnostics.mcse}
            worst = np.max(diagnostics.mcse / np.maximum(columns["post_sd"], 1e-300))
            error = diagnostics.simulator_error
            simulated = f", simulator error {error:.1%}" if error else ""
            notes.append(
                f"Sampled: effective size ≥ {diagnostics.ess.min():,.0f}, "
                f"R-hat ≤ {diagnostics.r_hat.max():.3f}, Monte Carlo error ≤ {worst:.3f} sd{simulated}."
            )
        elif self.names and isinstance(self.posterior, Posterior):
            notes.append("Exact, since the design is orthogonal and σ is known.")
        elif not self.names:
            notes = ["No column was selected, so there is nothing to estimate."]
        return CoefficientTable(self.description, self.names, columns, (*notes, *self.notes))

"""The names that `import jaxposi` offers."""

from jaxposi.inference.fitting.fit import fit
from jaxposi.inference.integrators import GaussHermite, Grid
from jaxposi.inference.posterior import Posterior, posterior
from jaxposi.inference.regression.diagnostics import ConvergenceError
from jaxposi.inference.regression.fitting import regression
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.model.column_rules import Lasso, Screen
from jaxposi.model.priors import CustomPrior, Flat, LaplaceMixture, NormalMixture, Prior, StudentT
from jaxposi.model.rules import Above, Below, Between, Outside, Rule, threshold_from_p
from jaxposi.storage import load_prior, save_prior

__all__ = [
    "Above",
    "Below",
    "Between",
    "ConvergenceError",
    "CustomPrior",
    "Flat",
    "GaussHermite",
    "Grid",
    "LaplaceMixture",
    "Lasso",
    "NormalMixture",
    "Outside",
    "Posterior",
    "Prior",
    "RegressionFit",
    "Rule",
    "Screen",
    "StudentT",
    "fit",
    "load_prior",
    "posterior",
    "regression",
    "save_prior",
    "threshold_from_p",
]

"""The names that `import jaxposi` offers."""

from jaxposi.inference.integrators import GaussHermite, Grid
from jaxposi.inference.posterior import Posterior, posterior
from jaxposi.model.priors import CustomPrior, Flat, LaplaceMixture, NormalMixture, Prior, StudentT
from jaxposi.model.rules import Above, Below, Between, Outside, Rule, threshold_from_p

__all__ = [
    "Above",
    "Below",
    "Between",
    "CustomPrior",
    "Flat",
    "GaussHermite",
    "Grid",
    "LaplaceMixture",
    "NormalMixture",
    "Outside",
    "Posterior",
    "Prior",
    "Rule",
    "StudentT",
    "posterior",
    "threshold_from_p",
]

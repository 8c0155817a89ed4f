"""The names that `import jaxposi` offers."""

from jaxposi.inference.fitting.fit import fit
from jaxposi.inference.integrators import GaussHermite, Grid
from jaxposi.inference.posterior import Posterior, posterior
from jaxposi.model.priors import CustomPrior, Flat, LaplaceMixture, NormalMixture, Prior, StudentT
from jaxposi.model.rules import Above, Below, Between, Outside, Rule, threshold_from_p
from jaxposi.storage import load_prior, save_prior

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
    "fit",
    "load_prior",
    "posterior",
    "save_prior",
    "threshold_from_p",
]

"""The public names, which `jaxposi` hands out on first use."""

from jaxposi.adjusting import adjust
from jaxposi.inference.fitting.diagnosis import Diagnosis
from jaxposi.inference.fitting.fit import diagnose, fit
from jaxposi.inference.fitting.likelihood import log_likelihood
from jaxposi.inference.joint import (
    adjusted_prior_logpdf,
    joint_logpdf,
    selection_probability,
    truncated_logpdf,
)
from jaxposi.inference.kernel.integrators import GaussHermite, Grid
from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.inference.posteriors.totals import Total
from jaxposi.inference.regression.mcmc.diagnostics import ConvergenceError
from jaxposi.inference.regression.regression import regression
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.inference.risks.risk import Risk, risk
from jaxposi.inference.risks.tuning import Tuning, tune
from jaxposi.inference.simulation import simulate
from jaxposi.inference.winners import winners
from jaxposi.model.affine import Affine
from jaxposi.model.column_rules import Columns, Lasso, Screen, Stepwise
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.custom_prior import CustomPrior
from jaxposi.model.families import Flat, LaplaceMixture, NormalMixture, StudentT
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Above, Below, Between, Outside, Rule, threshold_from_p
from jaxposi.model.weighted_rules import BestOf, Steps
from jaxposi.storage import load_prior, save_prior

__all__ = [
    "Above",
    "Affine",
    "Below",
    "BestOf",
    "Between",
    "Columns",
    "ConvergenceError",
    "CovariatePrior",
    "CustomPrior",
    "Diagnosis",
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
    "Risk",
    "Rule",
    "Screen",
    "Steps",
    "Stepwise",
    "StudentT",
    "Total",
    "Tuning",
    "adjust",
    "adjusted_prior_logpdf",
    "diagnose",
    "fit",
    "joint_logpdf",
    "load_prior",
    "log_likelihood",
    "posterior",
    "regression",
    "risk",
    "save_prior",
    "selection_probability",
    "simulate",
    "threshold_from_p",
    "truncated_logpdf",
    "tune",
    "winners",
]

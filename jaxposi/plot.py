"""Plots. Each draws on the matplotlib Axes given as `ax`, or on a new figure, and returns the Axes."""

from jaxposi.interfaces.plots.coefficients import coefficients
from jaxposi.interfaces.plots.fitted_prior import fitted_prior
from jaxposi.interfaces.plots.joint_density import joint_density
from jaxposi.interfaces.plots.moments import posterior_mean, posterior_variance
from jaxposi.interfaces.plots.posterior_density import posterior_density
from jaxposi.interfaces.plots.ranking import ranking
from jaxposi.interfaces.plots.risk_curve import gain_curve, risk_curve
from jaxposi.interfaces.plots.shrinkage import shrinkage

__all__ = [
    "coefficients",
    "fitted_prior",
    "gain_curve",
    "joint_density",
    "posterior_density",
    "posterior_mean",
    "posterior_variance",
    "ranking",
    "risk_curve",
    "shrinkage",
]

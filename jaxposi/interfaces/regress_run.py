"""What `jaxposi regress` does with its options."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.fitting.fit import fit
from jaxposi.inference.regression.design import Design, reduce_design
from jaxposi.inference.regression.fitting import regression
from jaxposi.interfaces.destinations import check_destinations
from jaxposi.interfaces.prior_options import describe_prior, stated_prior
from jaxposi.interfaces.regress_data import read_data
from jaxposi.interfaces.summary import report
from jaxposi.interfaces.tables.writing import output_format, write_table
from jaxposi.model.column_rules import Lasso, Screen
from jaxposi.model.priors import NormalMixture


def regress(arguments: Namespace) -> None:
    check_destinations(
        [arguments.file, arguments.prior], {"--output": arguments.output, "--plot": arguments.plot}
    )
    if arguments.output:
        output_format(arguments.output)
    level = fraction(arguments.level, "--level")
    for option in "sigma", "lasso":
        if (value := getattr(arguments, option)) is not None and not 0 < value < np.inf:
            raise ValueError(f"--{option} must be a positive number")
    if arguments.weights and not arguments.prior_units:
        arguments.prior_units = "z"
    given_prior, _, kind = stated_prior(arguments)

    X, y, notes = read_data(arguments)
    design = reduce_design(X.values, y, X.columns, not arguments.no_intercept)
    sigma = arguments.sigma or design.estimated_sigma()
    if arguments.lasso is None:
        selection: Screen | Lasso = Screen(arguments.screen * sigma)
        rule = f"Screening at marginal |z| ≥ {arguments.screen:g}"
    else:
        selection = Lasso(arguments.lasso * sigma, standardize=True)
        rule = f"The lasso on standardised columns, with a penalty of {arguments.lasso:g} σ"
    prior = given_prior or _fitted_prior(design, sigma, arguments.prior_units or "z")
    report([*notes, f"{rule}, for σ = {sigma:.4g}.", describe_prior(prior, kind, fitted=given_prior is None)])

    summary = regression(
        X,
        y,
        selection,
        prior,
        kind=kind,
        sigma=arguments.sigma,
        fit_intercept=not arguments.no_intercept,
        key=arguments.seed,
        ess=arguments.ess,
        max_draws=arguments.max_draws,
    ).summary(level)
    if arguments.output:
        batch = pa.record_batch({"term": pa.array(summary.names, pa.string()), **summary.columns})
        write_table(arguments.output, batch.schema, [batch])
        report([f"Wrote {arguments.output}."])
    print(summary)
    if arguments.plot:
        from jaxposi.interfaces.plots.command_figures import write_coefficients

        write_coefficients(arguments.plot, summary, level)


def _fitted_prior(design: Design, sigma: float, units: str) -> NormalMixture:
    """Empirical Bayes on the full model's estimates, each taken with its own standard error."""
    if tied := design.collinear_names(np.arange(len(design.lengths))):
        raise ValueError(
            f"no prior can be fitted, since the columns {tied} are collinear or outnumber the rows: "
            "leave some out with --exclude, or give --weights and --scales"
        )
    estimator = np.linalg.inv(design.columns) / (sigma if units == "z" else design.lengths[:, None])
    fitted = fit(estimator @ design.response, sigma * np.linalg.norm(estimator, axis=1), units="effect")
    return NormalMixture(fitted.weights, fitted.scales, units=units)

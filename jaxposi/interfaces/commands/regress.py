"""`jaxposi regress`: select predictors from a table, and report their adjusted coefficients."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

from jaxposi.inference.fitting.fit import fit
from jaxposi.inference.regression.design import Design, reduce_design
from jaxposi.inference.regression.fitting import regression
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_prior, report
from jaxposi.interfaces.observations import read_observations
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.tables.reading import open_table
from jaxposi.interfaces.tables.writing import write_table
from jaxposi.model.column_rules import Lasso, Screen
from jaxposi.model.families import NormalMixture
from jaxposi.storage import save_prior


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    given_prior, units, kind = stated_prior(arguments, scale_units="z")
    with open_table(arguments.file, expected=[arguments.response], sheet=arguments.sheet) as table:
        X, y, notes = read_observations(
            table, arguments.response, arguments.predictors or (), arguments.exclude
        )
    design = reduce_design(X.values, y, X.columns, not arguments.no_intercept)
    sigma = arguments.sigma or design.estimated_sigma()
    if arguments.lasso is None:
        selection: Screen | Lasso = Screen(arguments.screen * sigma)
        rule = f"Screening at marginal |z| ≥ {arguments.screen:g}"
    else:
        selection = Lasso(arguments.lasso * sigma, standardize=True)
        rule = f"The lasso on standardised columns, with a penalty of {arguments.lasso:g} σ"
    prior = given_prior or _fitted_prior(design, sigma, units or "z")
    report(*notes, f"{rule}, for σ = {sigma:.4g}.", describe_prior(prior, kind, fitted=given_prior is None))

    summary = regression(
        X,
        y,
        selection,
        padded(prior),
        kind=kind,
        sigma=arguments.sigma,
        fit_intercept=not arguments.no_intercept,
        key=arguments.seed,
        ess=arguments.ess,
        max_draws=arguments.max_draws,
    ).summary(arguments.level)
    if arguments.output:
        batch = pa.record_batch({"term": pa.array(summary.names, pa.string()), **summary.columns})
        write_table(arguments.output, batch.schema, [batch])
    if arguments.save_prior:
        save_prior(prior, arguments.save_prior)
    print(summary)
    report(*(f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path))
    if arguments.plot:
        from jaxposi.interfaces.commands.figures import write_coefficients

        write_coefficients(arguments.plot, summary, arguments.level)


def _fitted_prior(design: Design, sigma: float, units: str) -> NormalMixture:
    """Empirical Bayes on the full model's estimates, each taken with its own standard error."""
    if tied := design.collinear_names(np.arange(len(design.lengths))):
        raise ValueError(
            f"no prior can be fitted, since the columns {tied} are collinear or outnumber the rows: "
            "leave some out with --exclude, or give --weights and --scales"
        )
    estimator = np.linalg.inv(design.columns) / (sigma if units == "z" else design.lengths[:, None])
    fitted = fit(estimator @ design.response, sigma * np.linalg.norm(estimator, axis=1), None, "effect", 0.0)
    return NormalMixture(fitted.weights, fitted.scales, units=units)

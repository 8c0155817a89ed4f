"""`jaxposi regress`: select predictors from a table, and report their adjusted coefficients."""

import functools
from argparse import Namespace
from collections.abc import Callable

import pyarrow as pa

from jaxposi.inference.regression.coding import column_names
from jaxposi.inference.regression.design import Design, reduce_design
from jaxposi.inference.regression.regression import regression
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_prior, report
from jaxposi.interfaces.observations import read_observations
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import given_prior
from jaxposi.interfaces.tables.reading import open_table
from jaxposi.interfaces.tables.writing import write_table
from jaxposi.model.column_rules import ColumnRule, Columns, Lasso, Screen, Stepwise
from jaxposi.storage import save_prior

_DEFAULT_SCREEN = 1.96


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    given, kind = given_prior(arguments, scale_units="z")
    if arguments.save_prior and given is None and kind == "fixed":
        raise ValueError("--save-prior: --kind fixed alone has no prior to save")
    fit_intercept = not arguments.no_intercept
    with open_table(arguments.file, expected=[arguments.response], sheet=arguments.sheet) as table:
        X, y, notes = read_observations(
            table, arguments.response, arguments.predictors or (), arguments.exclude, fit_intercept
        )
    if given is None and arguments.prior_units == "effect":
        notes.append("--prior-units was not used, since it applies only to a given prior.")
    report(*notes)
    fit_with = functools.partial(
        regression,
        X,
        y,
        prior=given and padded(given),
        kind=kind,
        sigma=arguments.sigma,
        fit_intercept=fit_intercept,
        key=arguments.seed,
        ess=arguments.ess,
        max_draws=arguments.max_draws,
    )
    design = reduce_design(X.matrix, y, column_names(X.codings), fit_intercept)
    fit = fit_with(_selection(arguments, design, kind, fit_with))
    prior = given or fit.prior
    if prior is None and arguments.save_prior:  # nothing was selected, so nothing was sampled
        prior = fit_with(Stepwise(1)).prior
    if prior is not None:
        report(describe_prior(prior, kind, fitted=given is None))

    summary = fit.summary(arguments.level, posi=arguments.posi)
    if arguments.output:
        batch = pa.record_batch({"term": pa.array(summary.names, pa.string()), **summary.columns})
        write_table(arguments.output, batch.schema, [batch])
    if prior is not None and arguments.save_prior:
        save_prior(prior, arguments.save_prior)
    print(summary)
    report(*(f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path))
    if arguments.plot:
        from jaxposi.interfaces.commands.figures import write_coefficients

        write_coefficients(arguments.plot, summary, arguments.level)


def _selection(
    arguments: Namespace, design: Design, kind: str, fit_with: Callable[[ColumnRule], RegressionFit]
) -> ColumnRule:
    if arguments.model:
        return Columns(arguments.model)
    if arguments.stepwise:
        return Stepwise(None if arguments.stepwise == "bic" else arguments.stepwise)
    is_wide, is_unstated = (
        len(design.lengths) >= design.rows,
        arguments.screen is None and not arguments.lasso,
    )
    # Screening so many columns would often keep more than the rows can fit.
    if arguments.lasso == "cv" or (is_unstated and is_wide and kind == "random"):
        return Lasso("cv")
    # With no residual, σ is learned. The model that follows reuses those draws.
    sigma = arguments.sigma or (
        design.estimated_sigma() if design.residual_df else fit_with(Stepwise(1)).sigma
    )
    if arguments.lasso:
        report(f"The lasso on standardised columns, with penalty {arguments.lasso:g} σ, for σ = {sigma:.4g}.")
        return Lasso(arguments.lasso * sigma, standardize=True)
    threshold = _DEFAULT_SCREEN if is_unstated else arguments.screen
    report(f"Screening at marginal |z| ≥ {threshold:g}, for σ = {sigma:.4g}.")
    return Screen(threshold * sigma)

"""`jaxposi adjust`: one pass to learn about the table, and one to write it with corrected estimates."""

import dataclasses
import math
from argparse import Namespace
from collections.abc import Iterator

import pyarrow as pa

from jaxposi.inference.fitting.fit import known_prior
from jaxposi.interfaces.adjustment.columns import Adjustment, as_arrow
from jaxposi.interfaces.adjustment.passing import Passing, own_cut
from jaxposi.interfaces.adjustment.rows import Calibration
from jaxposi.interfaces.adjustment.selection import Selection, false_discovery_selection
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.adjustment.tally import Tally
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_model, report
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.table import Covariates, open_survey
from jaxposi.interfaces.tables.names import unused_name
from jaxposi.interfaces.tables.pipeline import ahead
from jaxposi.interfaces.tables.writing import check_size, write_table
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.model.rules import threshold_from_p
from jaxposi.storage import save_prior

_DEFAULT_P = 0.05


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    given_prior, units, kind = stated_prior(arguments)
    covariates = _covariates(arguments, given_prior)
    # A given prior says nothing of how the table came about, so the search for that stays free.
    units = units if units and given_prior is None else "auto"
    known = known_prior(units, "auto" if arguments.center is None else arguments.center, arguments.family)
    with open_survey(arguments, dataclasses.replace(known, null=arguments.null), covariates) as survey:
        source = survey.source
        check_size(arguments.output, survey.rows, len(source.table.schema))
        prior = given_prior or survey.found.prior
        null = survey.found.account.centre if arguments.null is None else arguments.null
        calibration = survey.calibration(null, is_fitted=given_prior is None)
        passing = _choose_passing(survey, calibration, arguments)
        width = _fcr_width(survey, calibration, passing, arguments) if arguments.compare else None
        adjustment = Adjustment(padded(prior), kind, calibration, passing, arguments.level, width)
        schema, renamings = _output_schema(source.table.schema, adjustment.fields())
        tally, figure = Tally(null), None
        if arguments.plot:
            from jaxposi.interfaces.commands.figures import AdjustedTableFigure

            figure = AdjustedTableFigure(survey, adjustment)

        def adjusted() -> Iterator[pa.RecordBatch]:
            for batch in source.scan("Adjusting", all_columns=True):
                columns = adjustment.apply(batch)
                tally.add(columns)
                if figure:
                    figure.add(batch, columns)
                yield pa.record_batch([*batch.cells.columns, *as_arrow(columns)], schema=schema)

        write_table(arguments.output, schema, ahead(adjusted()))
    if arguments.save_prior:
        save_prior(prior, arguments.save_prior)
    report(*source.reader.describe(), tally.describe_rows(), *describe_model(survey, given_prior, kind))
    if null or arguments.null is None:
        report(f"Selection and lfsr are measured from {null:.4g}.")
    report(*tally.describe_selected(passing.reason))
    if arguments.tests and not (arguments.fdr or arguments.compare):
        report("--tests was not used: only --fdr and --compare need it.")
    if renamings:
        report(f"Input columns were renamed, to free their names: {', '.join(renamings)}.")
    report(*(f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path))
    if figure:
        figure.write(arguments.plot)


def _covariates(arguments: Namespace, given_prior: Prior | None) -> Covariates:
    """Those that the options name for a fit, or else those that a saved prior needs."""
    if given_prior is None:
        return [(name, None) for name in dict.fromkeys(arguments.covariate)]
    saved = (
        [(term.name, term.levels is None) for term in given_prior.terms]
        if isinstance(given_prior, CovariatePrior)
        else []
    )
    for option, is_used in {
        "--covariate": not set(arguments.covariate) <= set(dict(saved)),
        "--center": arguments.center is not None,
        "--family": arguments.family != "mixture",
    }.items():
        if is_used:
            raise ValueError(
                f"{option} shapes a fitted prior, so it cannot go with --prior, --scales or --kind fixed"
            )
    return saved


def _choose_passing(survey: Survey, calibration: Calibration, arguments: Namespace) -> Passing:
    """The stricter of the table's own cut and what the options ask for."""
    cut, stated = None if calibration.null else own_cut(survey, arguments.side), survey.stated
    if arguments.fdr:
        tests = _tests(survey, arguments, "--fdr")
        selection = false_discovery_selection(
            survey.groups("Ranking", calibration), arguments.side, arguments.fdr, tests
        )
        method = f"by Benjamini-Hochberg at {arguments.fdr:g} over {tests:,} tests"
        if cut and cut.implies(selection):
            return dataclasses.replace(cut, reason=f"since every hit passes {method}")
        return Passing(
            selection, f"{method}, which is {selection.describe()}" if selection.value != math.inf else method
        )
    if cut and (stated is None or cut.implies(stated)):
        return cut
    selection = stated or Selection(arguments.side, _DEFAULT_P, is_p=True)
    return Passing(selection, f"by {selection.describe()}")


def _tests(survey: Survey, arguments: Namespace, option: str) -> int:
    if arguments.tests is None and (cut := own_cut(survey, "both")):
        table = "winners" if cut.winners else "hits"
        raise ValueError(
            f"the table holds only {table}, so {option} needs the number of tests: give --tests M"
        )
    if arguments.tests is not None and arguments.tests < survey.rows:
        raise ValueError(f"--tests is {arguments.tests:,}, but the table has {survey.rows:,} usable rows")
    return arguments.tests or survey.rows


def _fcr_width(survey: Survey, calibration: Calibration, passing: Passing, arguments: Namespace) -> float:
    """The intervals of Benjamini and Yekutieli depend on the whole table, through the share selected."""
    if passing.winners:
        raise ValueError(
            "the table holds only winners, so --compare needs a threshold to condition on: give --threshold"
        )
    tests, selected = _tests(survey, arguments, "--compare"), survey.rows
    if not passing.is_cut:
        selected = sum(passing.passes(rows).sum() for rows in survey.groups("Counting", calibration))
    return float(threshold_from_p((1 - arguments.level) * selected / tests))


def _output_schema(schema: pa.Schema, added: list[pa.Field]) -> tuple[pa.Schema, list[str]]:
    """The new columns keep their names, so an input column that has one of those gets another."""
    new = [field.name for field in added]
    fields, renamings = [], []
    for field in schema:
        if field.name in new:
            name = unused_name(f"{field.name}_input", schema.names)
            renamings.append(f"{field.name} to {name}")
            field = field.with_name(name)
        fields.append(field)
    return pa.schema([*fields, *added]), renamings

"""`jaxposi adjust`: one pass to learn about the table, and one to write it with corrected estimates."""

import dataclasses
import functools
import math
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from jaxposi.inference.fitting.fit import known_prior
from jaxposi.interfaces.adjustment.columns import Adjustment, as_arrow
from jaxposi.interfaces.adjustment.model import Model
from jaxposi.interfaces.adjustment.passing import Passing, own_cut
from jaxposi.interfaces.adjustment.ranking import thresholds_to_win, top_chances
from jaxposi.interfaces.adjustment.rows import Calibration
from jaxposi.interfaces.adjustment.selection import Selection, false_discovery_selection
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.adjustment.svalues import SValues
from jaxposi.interfaces.adjustment.tally import Tally
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_model, report
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.source import Covariates, open_survey
from jaxposi.interfaces.tables.names import unused_name
from jaxposi.interfaces.tables.pipeline import ahead
from jaxposi.interfaces.tables.writing import check_size, write_table
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.model.rules import threshold_from_p
from jaxposi.storage import save_prior

_DEFAULT_P = 0.05


Writer = Callable[[pa.Schema, Iterable[pa.RecordBatch]], None]


def run(arguments: Namespace) -> None:
    report(*adjust_table(arguments, functools.partial(write_table, arguments.output)))


def adjust_table(arguments: Namespace, write: Writer) -> list[str]:
    """Hands the adjusted table to `write`, saves what else was asked for, and returns the summary."""
    check_destinations(arguments)
    given_prior, units, kind = stated_prior(arguments)
    covariates = _covariates(arguments, given_prior)
    _check_requests(arguments, kind)
    if given_prior and any(map(np.ndim, given_prior.row_parameters())):
        raise ValueError(
            "the prior has a loc or a scale for each of its own rows; give the one that `given` was called on"
        )
    # A given prior says nothing of how the table came about, so the search for that stays free.
    units = units if units and given_prior is None else "auto"
    known = known_prior(units, "auto" if arguments.center is None else arguments.center, arguments.family)
    with open_survey(arguments, dataclasses.replace(known, null=arguments.null), covariates) as survey:
        source = survey.source
        check_size(arguments.output, survey.rows, len(source.table.schema))
        adjustment = _settle(survey, given_prior, kind, arguments)
        schema, renamings = _output_schema(source.table.schema, adjustment.fields())
        tally, figure = Tally(adjustment, adds_up=source.has_effects), None
        if arguments.plot:
            from jaxposi.interfaces.commands.figures import AdjustedTableFigure

            figure = AdjustedTableFigure(survey, adjustment)

        def adjusted() -> Iterator[pa.RecordBatch]:
            for batch in source.scan("Adjusting", all_columns=True):
                columns = adjustment.apply(batch)
                tally.add(batch, columns)
                if figure:
                    figure.add(batch, columns)
                yield pa.record_batch([*batch.cells.columns, *as_arrow(columns)], schema=schema)

        write(schema, ahead(adjusted()))
    if arguments.save_prior:
        save_prior(given_prior or survey.found.prior, arguments.save_prior)
    lines = [*source.reader.describe(), tally.describe_rows(), *describe_model(survey, given_prior, kind)]
    if adjustment.calibration.null or arguments.null is None:
        lines.append(f"Selection and lfsr are measured from {adjustment.calibration.null:.4g}.")
    lines += tally.describe_selected(adjustment.model.passing.reason)
    if arguments.replicate:
        lines.append(
            tally.describe_replications(arguments.replicate, _to_replicate(survey, arguments).describe())
        )
    if arguments.tests and not (arguments.fdr or arguments.compare):
        lines.append("--tests was not used: only --fdr and --compare need it.")
    if renamings:
        lines.append(f"Input columns were renamed, to free their names: {', '.join(renamings)}.")
    if figure:
        figure.write(arguments.plot)
    return lines + [f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path]


def _check_requests(arguments: Namespace, kind: str) -> None:
    for option, value in ("--svalue", arguments.svalue), ("--top", arguments.top):
        if value and kind == "fixed":
            raise ValueError(
                f"{option} needs every row's posterior, but the fixed kind has only the selected rows'"
            )
    if arguments.svalue and arguments.compare:
        raise ValueError("--compare conditions on a threshold, so it cannot go with --svalue")


def _settle(survey: Survey, given_prior: Prior | None, kind: str, arguments: Namespace) -> Adjustment:
    """All that depends on the table as a whole."""
    null = survey.found.account.centre if arguments.null is None else arguments.null
    calibration = survey.calibration(null, is_fitted=given_prior is None)
    is_lowest = arguments.side == "below"
    if arguments.best_of:
        calibration = calibration._replace(thresholds=thresholds_to_win(survey, calibration, is_lowest))
    passing = _choose_passing(survey, calibration, arguments)
    width = _fcr_width(survey, calibration, passing, arguments) if arguments.compare else None
    model = Model(padded(given_prior or survey.found.prior), kind, passing, null)
    chances = top_chances(survey, calibration, model, arguments.top, is_lowest) if arguments.top else None
    svalues = SValues(post.lfsr() for rows in survey.groups(calibration) if (post := model.posterior(rows)))
    selection = _to_replicate(survey, arguments)
    replication = (
        (arguments.replicate, selection.rule(selection.thresholds())) if arguments.replicate else None
    )
    return Adjustment(
        model, calibration, arguments.level, svalues, arguments.beyond, chances, replication, width
    )


def _to_replicate(survey: Survey, arguments: Namespace) -> Selection:
    """The stated threshold if it is one number, and else the usual one."""
    if survey.stated and not isinstance(survey.stated.value, str):
        return survey.stated
    return Selection(arguments.side, _DEFAULT_P, is_p=True)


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
    if arguments.svalue:
        reason = f"by an s-value of at most {arguments.svalue:g}"
        return Passing(Selection(arguments.side, 0.0), reason, most_svalue=arguments.svalue)
    if arguments.best_of:
        side, order = ("below", "lowest") if arguments.side == "below" else ("above", "largest")
        return Passing(
            Selection(side, arguments.best_of, is_strength=True),
            f"the {order} estimate of each {arguments.best_of}",
        )
    if arguments.fdr:
        tests = _tests(survey, arguments, "--fdr")
        selection = false_discovery_selection(
            survey.groups(calibration), arguments.side, arguments.fdr, tests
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
        selected = sum(passing.passes(rows).sum() for rows in survey.groups(calibration))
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

"""`jaxposi adjust`: one pass to learn about the table, and one to write it with corrected estimates."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator

import pyarrow as pa

from jaxposi.interfaces.adjustment.columns import Adjustment, as_arrow
from jaxposi.interfaces.adjustment.selection import Selection, false_discovery_selection
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.adjustment.tally import Tally
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_prior, report
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.table import open_survey
from jaxposi.interfaces.tables.names import unused_name
from jaxposi.interfaces.tables.pipeline import ahead
from jaxposi.interfaces.tables.writing import check_size, write_table
from jaxposi.model.rules import threshold_from_p
from jaxposi.storage import save_prior

_DEFAULT_P = 0.05


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    given_prior, units, kind = stated_prior(arguments)
    with open_survey(arguments, units) as survey:
        source = survey.source
        check_size(arguments.output, survey.rows, len(source.table.schema))
        selection, all_selected, rule = _choose_selection(survey, arguments)
        prior = given_prior or survey.fit()
        adjustment = Adjustment(padded(prior), kind, selection, all_selected, arguments.level, None)
        if arguments.compare:
            adjustment = dataclasses.replace(adjustment, fcr_width=_fcr_width(survey, adjustment, arguments))
        schema, renamings = _output_schema(source.table.schema, adjustment.fields())
        tally, figure = Tally(), None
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
    report(
        *source.reader.describe(),
        tally.describe_rows(),
        *survey.describe(),
        describe_prior(prior, kind, fitted=given_prior is None),
        *tally.describe_selected(rule),
    )
    if arguments.tests and not (arguments.fdr or arguments.compare):
        report("--tests was not used: only --fdr and --compare need it.")
    if renamings:
        report(f"Input columns were renamed, to free their names: {', '.join(renamings)}.")
    report(*(f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path))
    if figure:
        figure.write(arguments.plot)


def _choose_selection(survey: Survey, arguments: Namespace) -> tuple[Selection, bool, str]:
    """The selection, whether every row is known to have passed it, and a description."""
    hits_cut = survey.cut if survey.kind == "hits" else None
    if arguments.fdr:
        tests = _tests(survey, arguments, "--fdr")
        selection = false_discovery_selection(
            survey.source, arguments.side, arguments.fdr, tests, survey.strengths
        )
        method = f"by Benjamini-Hochberg at {arguments.fdr:g} over {tests:,} tests"
        if hits_cut is None or selection.thresholds() > hits_cut.thresholds():
            found = selection.value != float("inf")
            return selection, False, f"{method}, which is {selection.describe()}" if found else method
        return hits_cut, True, f"since every hit passes {method}"
    if hits_cut:
        return hits_cut, True, "since every usable row is a hit"
    selection = survey.stated or Selection(arguments.side, _DEFAULT_P, is_p=True)
    return selection, False, f"by {selection.describe()}"


def _tests(survey: Survey, arguments: Namespace, option: str) -> int:
    if arguments.tests is None and survey.kind == "hits":
        raise ValueError(f"the table holds only hits, so {option} needs the number of tests: give --tests M")
    if arguments.tests is not None and arguments.tests < survey.rows:
        raise ValueError(f"--tests is {arguments.tests:,}, but the table has {survey.rows:,} usable rows")
    return arguments.tests or survey.rows


def _fcr_width(survey: Survey, adjustment: Adjustment, arguments: Namespace) -> float:
    """The intervals of Benjamini and Yekutieli depend on the whole table, through the share selected."""
    tests, selected = _tests(survey, arguments, "--compare"), survey.rows
    if not adjustment.all_selected:
        selected = sum(adjustment.selection.passes(batch).sum() for batch in survey.source.scan("Counting"))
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

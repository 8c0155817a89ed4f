"""`jaxposi adjust`: it learns a prior from the table, and writes the table with corrected estimates."""

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from jaxposi.inference.fitting.fit import known_prior
from jaxposi.inference.text_table import describe_look_alikes
from jaxposi.interfaces.adjustment.columns import as_arrow
from jaxposi.interfaces.adjustment.tally import Tally
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_model, report
from jaxposi.interfaces.options.adjustment import (
    check_requests,
    settle_adjustment,
    threshold_to_replicate,
    wanted_covariates,
)
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.results_table import open_survey
from jaxposi.interfaces.tables.names import unused_name
from jaxposi.interfaces.tables.table import ahead
from jaxposi.interfaces.tables.writing import check_size, write_table
from jaxposi.storage import save_prior

Writer = Callable[[pa.Schema, Iterable[pa.RecordBatch]], None]


def run(arguments: Namespace) -> None:
    report(*adjust_table(arguments, functools.partial(write_table, arguments.output)))


def adjust_table(arguments: Namespace, write: Writer) -> list[str]:
    """Hands the adjusted table to `write`, saves what else was asked for, and returns the summary."""
    check_destinations(arguments)
    given_prior, units, kind = stated_prior(arguments)
    covariates = wanted_covariates(arguments, given_prior)
    check_requests(arguments, given_prior, kind)
    # A given prior says nothing of how the table came about, so the search for that stays free.
    units = units if units and given_prior is None else "auto"
    known = known_prior(units, "auto" if arguments.center is None else arguments.center, arguments.family)
    with open_survey(arguments, dataclasses.replace(known, null=arguments.null), covariates) as survey:
        results = survey.results
        check_size(arguments.output, survey.rows, len(results.table.schema))
        adjustment = settle_adjustment(
            survey, padded(given_prior or survey.found.prior), kind, arguments, is_fitted=given_prior is None
        )
        schema, renamings = _output_schema(results.table.schema, adjustment.fields())
        tally, figure = Tally(adjustment, survey), None
        if arguments.plot:
            from jaxposi.interfaces.commands.figures import AdjustedTableFigure

            figure = AdjustedTableFigure(survey, adjustment)

        def adjusted() -> Iterator[pa.RecordBatch]:
            for batch in results.scan("Adjusting", all_columns=True):
                columns = adjustment.apply(batch)
                tally.add(batch, columns)
                if figure:
                    figure.add(batch, columns)
                yield pa.record_batch([*batch.cells.columns, *as_arrow(columns)], schema=schema)

        write(schema, ahead(adjusted()))
        groups = [(arguments.best_of, survey.group_names())] if arguments.best_of else []
        look_alikes = describe_look_alikes([*survey.levels.items(), *groups])
    if arguments.save_prior:
        save_prior(given_prior or survey.found.prior, arguments.save_prior)
    lines = [
        *results.reader.describe(),
        tally.describe_rows(),
        *look_alikes,
        *describe_model(survey, given_prior, kind, arguments.level),
    ]
    if adjustment.calibration.null or arguments.null is None:
        lines.append(f"Selection and lfsr are measured from {adjustment.calibration.null:.4g}.")
    lines += tally.describe_selected()
    if arguments.top:
        lines.append(tally.describe_top(arguments.top, is_lowest=arguments.side == "below"))
    if arguments.replicate:
        lines.append(
            tally.describe_replications(
                arguments.replicate, threshold_to_replicate(survey, arguments).describe()
            )
        )
    if arguments.tests and not (arguments.fdr or arguments.compare):
        lines.append("--tests was not used: only --fdr and --compare need it.")
    if renamings:
        lines.append(f"Input columns were renamed, to free their names: {', '.join(renamings)}.")
    lines += [f"Wrote {path}." for path in (arguments.output, arguments.save_prior) if path]
    if figure:
        figure.write(arguments.plot, lines.append)
    return lines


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

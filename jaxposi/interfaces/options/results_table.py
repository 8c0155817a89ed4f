"""The results table that the options name, read as they say."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from jaxposi.inference.fitting.search import Known
from jaxposi.interfaces.adjustment.spool import Spool
from jaxposi.interfaces.adjustment.survey import Survey, survey_table
from jaxposi.interfaces.adjustment.threshold import Threshold
from jaxposi.interfaces.inputs.columns import find_p_thresholds
from jaxposi.interfaces.inputs.covariates import Covariate
from jaxposi.interfaces.inputs.dialects import ALL_NAMES
from jaxposi.interfaces.inputs.results_table import ResultsTable
from jaxposi.interfaces.tables.names import find_column
from jaxposi.interfaces.tables.reading import open_table

Covariates = Sequence[tuple[str, bool | None]]
"""Each one's name, and whether it is numeric if that is settled."""


@contextmanager
def open_survey(arguments: Namespace, known: Known, covariates: Covariates = ()) -> Iterator[Survey]:
    """The table after a first pass. `known` is what the options say of the prior."""
    if arguments.min_effect and arguments.table not in ("auto", "hits"):
        raise ValueError(
            f"--min-effect describes a table of hits, so it cannot go with --table {arguments.table}"
        )
    known = dataclasses.replace(known, contents=arguments.table, least_effect=arguments.min_effect)
    stated = _stated_threshold(arguments)
    with open_results(arguments, covariates) as results, closing(Spool()) as spool:
        if stated is None and results.thresholds is not None:
            stated = Threshold("both", results.table.columns[results.thresholds], is_p=True)
        yield survey_table(
            results, stated, known, arguments.inflation, spool, keeps_rows=arguments.command == "adjust"
        )


@contextmanager
def open_results(arguments: Namespace, covariates: Covariates = ()) -> Iterator[ResultsTable]:
    lower, upper = arguments.ci or (None, None)
    options = {
        "estimate": arguments.estimate,
        "ratio": arguments.ratio,
        "se": arguments.se,
        "variance": arguments.variance,
        "statistic": arguments.statistic,
        "lower": lower,
        "upper": upper,
        "p": arguments.p_value,
        "df": arguments.df,
    }
    named = {role: name for role, name in options.items() if isinstance(name, str)}
    with open_table(arguments.file, expected={*ALL_NAMES, *named.values()}, sheet=arguments.sheet) as table:
        is_open = arguments.threshold is None and arguments.p_threshold is None and arguments.side == "both"
        thresholds = find_p_thresholds(table) if is_open else None
        for option, value in ("--threshold", arguments.threshold), ("--p-threshold", arguments.p_threshold):
            if isinstance(value, str):
                thresholds = find_column(table.columns, value, option)
        found = [
            Covariate(name, find_column(table.columns, name, "--covariate"), is_numeric)
            for name, is_numeric in covariates
        ]
        best_of = getattr(arguments, "best_of", None)
        groups = None if best_of is None else find_column(table.columns, best_of, "--best-of")
        yield ResultsTable(table, named, None if "df" in named else arguments.df, thresholds, found, groups)


def _stated_threshold(arguments: Namespace) -> Threshold | None:
    is_p = arguments.p_threshold is not None
    value = arguments.p_threshold if is_p else arguments.threshold
    if value is None:
        return None
    threshold = Threshold(arguments.side, value, is_p)
    if not isinstance(value, str):
        threshold.values()  # refuses a bad number before the table is read
    return threshold

"""The results table that the options name, read as they say."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from jaxposi.interfaces.adjustment.selection import Selection
from jaxposi.interfaces.adjustment.survey import Survey, survey_table
from jaxposi.interfaces.results.dialects import ALL_NAMES
from jaxposi.interfaces.results.source import Source
from jaxposi.interfaces.tables.names import find_column
from jaxposi.interfaces.tables.reading import open_table


@contextmanager
def open_survey(arguments: Namespace, units: str) -> Iterator[Survey]:
    """The table after a first pass, made for a prior in these units."""
    stated = _stated_selection(arguments)
    with open_source(arguments) as source:
        yield survey_table(source, stated, arguments.side, arguments.table, units)


@contextmanager
def open_source(arguments: Namespace) -> Iterator[Source]:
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
        thresholds = None
        for option, value in ("--threshold", arguments.threshold), ("--p-threshold", arguments.p_threshold):
            if isinstance(value, str):
                thresholds = find_column(table.columns, value, option)
        yield Source(table, named, None if "df" in named else arguments.df, thresholds)


def _stated_selection(arguments: Namespace) -> Selection | None:
    is_p = arguments.p_threshold is not None
    value = arguments.p_threshold if is_p else arguments.threshold
    if value is None:
        return None
    selection = Selection(arguments.side, value, is_p)
    if not isinstance(value, str):
        selection.thresholds()  # refuses a bad number before the table is read
    return selection

"""The options of `adjust` and `tune`."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ArgumentTypeError(f"{text!r} is not a number")
    return number


def _numbers(text: str) -> list[float]:
    return [_number(part) for part in text.split(",")]


def _fraction(text: str) -> float:
    if not 0 < (number := _number(text)) < 1:
        raise ArgumentTypeError(f"must lie strictly between 0 and 1, not {text}")
    return number


def _count(text: str) -> int:
    if not ((number := _number(text)) >= 1 and number.is_integer()):
        raise ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(number)


def number_or_column(text: str) -> float | str:
    try:
        return _number(text)
    except ArgumentTypeError:
        return text


def _degrees(text: str) -> float | str:
    if isinstance(value := number_or_column(text), float) and value <= 0:
        raise ArgumentTypeError(f"must be positive, not {text}")
    return value


def _figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ArgumentTypeError(f"{text} must end in .png, .pdf or .svg")
    return Path(text)


def add_plot(parser: ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot", metavar="FILE", type=_figure_path, help=f"draw {subject}, as .png, .pdf or .svg"
    )


def add_adjust_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="text (plain or gzip), Parquet or xlsx; - for standard input"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        help="ends in .csv or .tsv (.gz too), .parquet or .xlsx (default: CSV on standard output)",
    )
    parser.add_argument("--level", type=_fraction, default=0.95, help="of the intervals (default: 0.95)")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="add the conditional MLE, and the conditional and false-coverage intervals",
    )
    add_plot(parser, "the prior over the data, and the adjusted estimates")
    _add_selection(parser)
    _add_prior(parser)
    _add_columns(parser)


def add_tune_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="a table that gives the prior and standard errors"
    )
    parser.add_argument(
        "--cost",
        type=_number,
        default=0.0,
        metavar="C",
        help="the price of each selected estimate, in the square of the prior's units (default: 0)",
    )
    parser.add_argument(
        "--max-false-sign-rate",
        type=_fraction,
        metavar="R",
        help="the most wrong signs to allow among the selected",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_plot(parser, "the risk against the threshold")
    _add_selection(parser, fdr=False)
    _add_prior(parser)
    _add_columns(parser)


def _add_selection(parser: ArgumentParser, *, fdr: bool = True) -> None:
    group = parser.add_argument_group(
        "selection",
        "In a table of hits, a threshold describes the cut. "
        + ("Otherwise it says which rows count as selected (default: p < 0.05)." if fdr else ""),
    )
    one = group.add_mutually_exclusive_group()
    one.add_argument("--threshold", metavar="Z", type=number_or_column, help="on b/se: a number or a column")
    one.add_argument("--p-threshold", metavar="P", type=number_or_column, help="on p: a number or a column")
    if fdr:
        one.add_argument("--fdr", metavar="Q", type=_fraction, help="select by Benjamini-Hochberg")
        group.add_argument(
            "--tests", metavar="M", type=_count, help="how many tests the rows were taken from"
        )
    else:
        parser.set_defaults(fdr=None)
    group.add_argument(
        "--side",
        choices=("both", "above", "below"),
        default="both",
        help="which tails select (default: both)",
    )
    group.add_argument(
        "--table",
        choices=("auto", "complete", "hits"),
        default="auto",
        help="whether FILE holds every result or only those that passed (default: auto)",
    )


def _add_prior(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("prior", "By default the prior is fitted to FILE.")
    group.add_argument(
        "--kind",
        choices=("random", "fixed"),
        help="random (default): of many effects, some passed. fixed: each effect's data are seen only if "
        "they pass; alone, it means the flat prior",
    )
    group.add_argument("--prior", metavar="flat|FILE.json", help="the flat prior, or one that was saved")
    group.add_argument("--weights", type=_numbers, metavar="W,W", help="of a mixture of zero-mean normals")
    group.add_argument(
        "--scales", type=_numbers, metavar="S,S", help="their standard deviations; 0 is a point mass"
    )
    group.add_argument(
        "--prior-units",
        choices=("effect", "z"),
        help="a prior on the effect, or on effect/se (default: z if fitted, effect for --scales)",
    )
    group.add_argument("--save-prior", metavar="FILE.json", type=Path, help="write the prior that was used")


def _add_columns(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("columns", "The usual names are recognised; these are for the others.")
    effect, spread = group.add_mutually_exclusive_group(), group.add_mutually_exclusive_group()
    effect.add_argument("--estimate", metavar="COL", help="the estimates")
    effect.add_argument(
        "--ratio", metavar="COL", help="odds, hazard or risk ratios, to be taken to the log scale"
    )
    spread.add_argument("--se", metavar="COL", help="the standard errors")
    spread.add_argument("--variance", metavar="COL", help="the squared standard errors")
    spread.add_argument("--ci", nargs=2, metavar=("LOWER", "UPPER"), help="the ends of 95%% intervals")
    group.add_argument("--statistic", metavar="COL", help="z or t statistics")
    group.add_argument("--p-value", metavar="COL", help="two-sided p-values")
    group.add_argument(
        "--df", metavar="N", type=_degrees, help="degrees of freedom: a number or a column; inf treats t as z"
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")

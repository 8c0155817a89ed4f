"""The subcommands, their options and their help."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from jaxposi.interfaces.options import values
from jaxposi.version import __version__

_FORMATS = "text (plain or compressed), Parquet or xlsx; - for standard input"
_EFFECT_KINDS = (
    "random (default): of many effects, some passed. fixed: each effect's data are seen only if they pass"
)
_EFFECT_UNITS = "a prior on the effect, or on effect/se (default: {} if fitted, effect for --scales)"


def build_parser(parser_type: type[ArgumentParser] = ArgumentParser) -> ArgumentParser:
    parser = parser_type(prog="jaxposi", description="Bayesian inference after selection.")
    version = f"jaxposi {__version__}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, usage, add_options in (
        ("adjust", "correct a table of estimates for selection", "FILE [-o OUT]", _adjust),
        ("tune", "find the threshold with the least risk", "[FILE] [--cost C]", _tune),
        ("regress", "select predictors and adjust their coefficients", "FILE --response COL", _regress),
    ):
        description = f"{summary.capitalize()}."
        add_options(
            commands.add_parser(
                name, help=summary, description=description, usage=f"%(prog)s {usage} [options]"
            )
        )
    return parser


def _adjust(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=f"a row for each estimate: {_FORMATS}")
    _output(parser, "the rows here and not to standard output")
    add(
        "--compare",
        action="store_true",
        help="add the conditional MLE, and the conditional and false-coverage intervals",
    )
    _plot(parser, "the prior over the data, and the adjusted estimates")
    add = parser.add_argument_group(
        "chances", "Each adds a column: prob_beyond, prob_top or prob_replicate."
    ).add_argument
    add("--beyond", metavar="X", type=values.positive, help="that the effect exceeds X in size")
    add("--top", metavar="K", type=values.whole(1), help="that it is among the K largest")
    add(
        "--replicate",
        metavar="RATIO",
        type=values.positive,
        help="that a study RATIO times the size passes the threshold with the same sign",
    )
    _selection(parser, selects=True)
    _prior(parser, "FILE", _EFFECT_KINDS, _EFFECT_UNITS.format("learned"))
    _effects(parser)
    _columns(parser, "the standard errors")


def _tune(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help=f"estimates, for the prior and standard errors: {_FORMATS}")
    add(
        "--cost",
        metavar="C",
        type=values.not_negative,
        default=0.0,
        help="the price of each selected estimate, in the units of the loss (default: 0)",
    )
    add(
        "--loss",
        choices=("squared", "gain"),
        default="squared",
        help="squared (default): estimate the effects best. gain: earn most by acting on the selected",
    )
    add(
        "--max-false-sign-rate",
        metavar="R",
        type=values.fraction,
        help="the largest share of wrong signs to allow among the selected",
    )
    add("--json", action="store_true", help="print the result as JSON")
    _plot(parser, "the risk or the gain against the threshold")
    _selection(parser, selects=False)
    _prior(
        parser, "FILE", _EFFECT_KINDS, _EFFECT_UNITS.format("z, or for the gain learned,"), allows_flat=False
    )
    _columns(parser, "the standard errors; without FILE, one number (default: 1)")


def _regress(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=f"a row for each observation: {_FORMATS}")
    add("--response", metavar="COL", required=True, help="the column to predict")
    add("--predictors", metavar="COL", nargs="+", help="the candidates (default: every other column)")
    add("--exclude", metavar="COL", nargs="+", default=[], help="columns to leave out, such as identifiers")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add(
        "--sigma", metavar="S", type=values.positive, help="the noise's standard deviation (default: unknown)"
    )
    add("--no-intercept", action="store_true", help="do not centre the columns")
    _output(parser, "the coefficients here too")
    add(
        "--posi",
        action=BooleanOptionalAction,
        help="give PoSI's intervals (default: up to 20 columns; beyond, they rest on Scheffé's bound)",
    )
    _plot(parser, "the intervals")

    rule = parser.add_argument_group(
        "selection",
        "The columns' units do not matter. The default is --screen 1.96, or --lasso cv with as many columns "
        "as rows. The fixed kind takes --screen Z, --lasso Z and --stepwise N.",
    )
    add = rule.add_mutually_exclusive_group().add_argument
    add("--screen", metavar="Z", type=values.not_negative, help="keep marginal |z| ≥ Z")
    add(
        "--lasso",
        metavar="Z|cv",
        type=values.word_or("cv", values.positive),
        help="the lasso on standardised columns, with penalty Z × σ or by cross-validation",
    )
    add(
        "--stepwise",
        metavar="N|bic",
        nargs="?",
        const="bic",
        type=values.word_or("bic", values.whole(1)),
        help="forward selection, for N steps or by BIC (the default)",
    )
    add("--model", metavar="COL", nargs="+", help="a model that was chosen elsewhere")

    _prior(
        parser,
        "the data, along with the coefficients",
        "random (default): the coefficients are draws from the prior. fixed: they stay put, and the data "
        "were seen because they selected this model",
        "a prior on the coefficient, or on coefficient × column length / σ (default: z)",
    )

    add = parser.add_argument_group("sampling").add_argument
    add("--seed", metavar="N", type=values.whole(0), default=0, help="of the random draws (default: 0)")
    draws = values.whole(100)
    add("--ess", metavar="N", type=draws, help="the effective sample size to reach (default: 2,000 or more)")
    add("--max-draws", metavar="N", type=draws, help="where to give up (default: 100,000 or more)")


def _output(parser: ArgumentParser, subject: str) -> None:
    add, formats = parser.add_argument, ".csv or .tsv (.gz too), .parquet or .xlsx"
    add("-o", "--output", metavar="OUT", type=Path, help=f"write {subject}, as {formats}")
    add("--level", type=values.fraction, default=0.95, help="of the intervals (default: 0.95)")


def _plot(parser: ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot", metavar="FILE", type=values.figure_path, help=f"draw {subject}, as .png, .pdf or .svg"
    )


def _selection(parser: ArgumentParser, *, selects: bool) -> None:
    otherwise = "it says which rows count as selected (default: p < 0.05)" if selects else "it is not used"
    group = parser.add_argument_group(
        "selection",
        f"With --table hits or partial, a threshold and --side describe the cut. Otherwise {otherwise}.",
    )
    add, own = group.add_mutually_exclusive_group().add_argument, "a number, or a column of thresholds"
    add("--threshold", metavar="Z", type=values.number_or_column, help=f"on b/se: {own}")
    add("--p-threshold", metavar="P", type=values.number_or_column, help=f"on p: {own}")
    if selects:
        add("--fdr", metavar="Q", type=values.fraction, help="select by Benjamini-Hochberg")
        add(
            "--svalue",
            metavar="Q",
            type=values.fraction,
            help="select the most rows with this share of wrong signs",
        )
        add("--best-of", metavar="COL", help="select the largest estimate of each group")
        group.add_argument(
            "--tests",
            metavar="M",
            type=values.whole(1),
            help="how many tests the rows were taken from, for --fdr and --compare",
        )
    add = group.add_argument
    add(
        "--side",
        choices=("both", "above", "below"),
        default="both",
        help="which tails select (default: both)",
    )
    add(
        "--table",
        choices=("auto", "complete", "hits", "partial", "winners"),
        default="auto",
        help="whether FILE holds every result, only those past a cut, those and some others, "
        "or each group's best (default: auto)",
    )
    add("--min-effect", metavar="X", type=values.positive, help="FILE holds only rows with |estimate| ≥ X")
    add(
        "--inflation",
        metavar="λ",
        type=values.positive,
        default=1.0,
        help="multiply the standard errors by √λ, as in genomic control",
    )


def _effects(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "effects", "Values are on the scale of the results: a ratio's is its log."
    ).add_argument
    add("--center", metavar="X", type=values.finite, help="where the effects are centred (default: learned)")
    add(
        "--null",
        metavar="X|center",
        type=values.null,
        default=0.0,
        help="the effect that selected and lfsr are measured from (default: 0)",
    )
    add(
        "--covariate",
        metavar="COL",
        action="append",
        default=[],
        help="numbers or labels that may move the effects' centre and scale; repeat it for more",
    )
    add(
        "--family",
        choices=("mixture", "normal"),
        default="mixture",
        help="of the fitted prior; normal is a meta-analysis (default: mixture)",
    )


def _prior(parser: ArgumentParser, data: str, kinds: str, units: str, *, allows_flat: bool = True) -> None:
    add = parser.add_argument_group("prior", f"By default the prior is fitted to {data}.").add_argument
    if allows_flat:
        add("--kind", choices=("random", "fixed"), help=f"{kinds}; alone, it needs no prior")
        add("--prior", metavar="flat|FILE.json", help="the flat prior, or one that was saved")
    else:
        add("--kind", choices=("random", "fixed"), help=f"{kinds}; it needs --prior or --scales")
        add("--prior", metavar="FILE.json", help="a prior that was saved")
    add("--weights", metavar="W,W", type=values.numbers, help="of a mixture of zero-mean normals")
    add("--scales", metavar="S,S", type=values.numbers, help="their standard deviations; 0 is a point mass")
    add("--prior-units", choices=("effect", "z"), help=units)
    add("--save-prior", metavar="FILE.json", type=Path, help="write the prior that was used")


def _columns(parser: ArgumentParser, se: str) -> None:
    group = parser.add_argument_group(
        "columns",
        "The usual names are recognised, and checked against each other. A source of standard errors that is "
        "named here is trusted over the other columns.",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--estimate", metavar="COL", help="the estimates")
    add("--ratio", metavar="COL", help="odds, hazard or risk ratios, to be taken to the log scale")
    add = group.add_mutually_exclusive_group().add_argument
    add("--se", metavar="COL", help=se)
    add("--variance", metavar="COL", help="the squared standard errors")
    add("--ci", metavar=("LOWER", "UPPER"), nargs=2, help="the ends of 95%% intervals")
    add = group.add_argument
    add("--statistic", metavar="COL", help="z, t or χ² statistics")
    add("--p-value", metavar="COL", help="two-sided p-values")
    add(
        "--df",
        metavar="N",
        type=values.degrees,
        help="degrees of freedom: a number or a column; inf treats t as z",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook")

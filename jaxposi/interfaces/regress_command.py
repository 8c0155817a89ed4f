"""`jaxposi regress`: select predictors from a table, and report their adjusted coefficients."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from jaxposi.interfaces.arguments import add_plot


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file", metavar="FILE", help="a row for each observation: text, Parquet or xlsx; - for standard input"
    )
    add("--response", metavar="COL", required=True, help="the column to predict")
    add("--predictors", metavar="COL", nargs="+", help="the candidates (default: every other numeric column)")
    add("--exclude", metavar="COL", nargs="+", default=[], help="columns to leave out, such as identifiers")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("-o", "--output", metavar="OUT", type=Path, help="also write the coefficients as a table")
    add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    add("--sigma", type=float, help="the noise's standard deviation (default: unknown)")
    add("--no-intercept", action="store_true", help="do not centre the columns")
    add_plot(parser, "the naive, adjusted and PoSI intervals")

    rule = parser.add_argument_group(
        "selection", "Both are on the z scale, so the columns' units do not matter."
    )
    add = rule.add_mutually_exclusive_group().add_argument
    add(
        "--screen", metavar="Z", type=float, default=1.96, help="keep marginal |z| ≥ Z (the default, at 1.96)"
    )
    add("--lasso", metavar="Z", type=float, help="the lasso on standardised columns, with penalty Z × σ")

    add = parser.add_argument_group(
        "prior", "By default it is fitted to the full model's estimates."
    ).add_argument
    add(
        "--kind",
        choices=("random", "fixed"),
        help="random (default): the coefficients are draws from the prior. fixed: they stay put, and the "
        "data were seen because they selected this model; alone, it means the flat prior",
    )
    add("--prior", metavar="flat|FILE.json", help="the flat prior, or one that was saved")
    add("--weights", type=numbers, metavar="W,W", help="of a mixture of zero-mean normals")
    add("--scales", type=numbers, metavar="S,S", help="their standard deviations; 0 is a point mass")
    add(
        "--prior-units",
        choices=("effect", "z"),
        help="a prior on the coefficient, or on coefficient × column length / σ (default: z)",
    )

    add = parser.add_argument_group("sampling").add_argument
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--ess", metavar="N", type=int, help="the effective sample size to reach (default: 2,000 or more)")
    add("--max-draws", metavar="N", type=int, help="where to give up (default: 100,000 or more)")


def run(arguments: Namespace) -> None:
    # Imported here so that the options can be listed without loading JAX.
    from jaxposi.interfaces.regress_run import regress

    regress(arguments)

"""How well corrected estimates predict independent replications.

    python -m bench replication FOLDER

FOLDER holds the files that docs/calibration.md lists, each with the columns b, se, b_rep and se_rep.
`jaxposi adjust` sees only b and se, and p_threshold where the table says so. The score is the mean of
(estimate - b_rep)² / (se² + se_rep²) over the rows scored; lower is better.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxposi as jp
from jaxposi.interfaces.cli import main as jaxposi


def below(p):
    return lambda table: table[abs(table.b / table.se) >= jp.threshold_from_p(p)]


def other_half(table):
    return table.rename(columns={"b": "b_rep", "se": "se_rep", "b_rep": "b", "se_rep": "se"})


ROWS = {
    "all": lambda table: table,
    "all, with p_threshold": lambda table: table,
    "all, second half": other_half,
    "p < 0.05": below(0.05),
    "p < 5e-8": below(5e-8),
    "the top tenth": lambda table: table[table.b >= table.b.quantile(0.9)],
    "each test's largest": lambda table: table.loc[table.groupby("test").b.idxmax()],
}
# The file, the rows given and the rows scored.
CASES = [
    ("upworthy", "all", "p < 0.05"),
    ("upworthy", "p < 0.05", "all"),
    ("upworthy_arms", "each test's largest", "all"),
    ("baseball", "all", "the top tenth"),
    ("bmi", "all", "p < 0.05"),
    ("bmi", "p < 5e-8", "all"),
    ("cad", "all", "p < 0.05"),
    ("cad", "p < 0.05", "all"),
    ("gwas_hits", "all", "all"),
    ("gwas_hits", "all, with p_threshold", "all"),
    ("bottomly", "all", "p < 0.05"),
    ("bottomly", "all, second half", "p < 0.05"),
    ("rprojects", "all", "p < 0.05"),
    ("rprojects", "p < 0.05", "all"),
    ("fred", "all", "p < 0.05"),
]


def adjust(table, options=""):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as summary:
        table.to_csv(f"{folder}/in.csv", index=False)
        if jaxposi(["adjust", f"{folder}/in.csv", "-o", f"{folder}/out.csv", *options.split()]):
            sys.exit(summary.getvalue())
        return pd.read_csv(f"{folder}/out.csv").set_index(table.index)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(
        "| file | rows given | rows scored | uncorrected | default | replications covered |\n"
        + "|---" * 6
        + "|"
    )
    for name, given, scored in CASES:
        table = ROWS[given](pd.read_csv(next(folder.glob(f"{name}.csv*")))).dropna(subset=["b", "b_rep"])
        shown = table[["b", "se", *["p_threshold"] * ("p_threshold" in given)]]
        table = ROWS[scored](table.join(adjust(shown)[["post_mean", "post_sd"]]))
        raw, ours = (
            np.mean((x - table.b_rep) ** 2 / (table.se**2 + table.se_rep**2))
            for x in (table.b, table.post_mean)
        )
        covered = np.mean(abs(table.post_mean - table.b_rep) <= 1.96 * np.hypot(table.post_sd, table.se_rep))
        print(
            f"| {name} | {given} | {scored}: {len(table):,} | {raw:.3f} | {ours:.3f} | {covered:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""How well corrected estimates predict independent replications.

    python bench/replication.py FOLDER

FOLDER holds upworthy.csv, bmi.csv, cad.csv, rprojects.csv and gwas_hits.csv, each with the columns
id, b, se, b_rep and se_rep (and p_threshold in the last). `jaxposi adjust` sees no replication.
The score is the mean of (estimate - b_rep)² / (se² + se_rep²) over the selected rows; lower is better.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv

import jaxposi as jp
from jaxposi.interfaces.cli import main as jaxposi

# The file, the p-value at which it is cut before the command sees it, and the options.
CASES = [
    ("upworthy", None, ""),
    ("upworthy", 0.05, ""),
    ("bmi", None, ""),
    ("bmi", 5e-8, ""),
    ("cad", None, ""),
    ("cad", 0.05, ""),
    ("rprojects", None, ""),
    ("rprojects", 0.05, ""),
    ("gwas_hits", None, "--table hits --p-threshold p_threshold"),
]


def adjust(table, options):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as summary:
        given = [name for name in ("id", "b", "se", "p_threshold") if name in table.column_names]
        pyarrow.csv.write_csv(table.select(given), f"{folder}/in.csv")
        if jaxposi(["adjust", f"{folder}/in.csv", "-o", f"{folder}/out.csv", *options.split()]):
            sys.exit(summary.getvalue())
        return pyarrow.csv.read_csv(f"{folder}/out.csv")


def score(table, estimates, selected):
    se, b_rep, se_rep = (table[name].to_numpy() for name in ("se", "b_rep", "se_rep"))
    return np.mean(((estimates.to_numpy() - b_rep) ** 2 / (se**2 + se_rep**2))[selected])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(
        "| file | rows given | rows scored | uncorrected | conditional MLE | "
        "flat prior | effect scale | default |"
    )
    print("|---" * 8 + "|")
    for name, cut, options in CASES:
        table = pyarrow.csv.read_csv(folder / f"{name}.csv")
        if cut:
            table = table.filter(
                abs(table["b"].to_numpy() / table["se"].to_numpy()) >= jp.threshold_from_p(cut)
            )
        default, effect = adjust(table, options), adjust(table, f"{options} --prior-units effect")
        fixed = adjust(table, f"{options} --kind fixed --compare --tests 1e7")
        selected = default["selected"].to_numpy()
        columns = (
            table["b"],
            fixed["cond_mle"],
            fixed["post_mean"],
            effect["post_mean"],
            default["post_mean"],
        )
        scores = " | ".join(f"{score(table, column, selected):.3f}" for column in columns)
        print(f"| {name} | {f'p < {cut:g}' if cut else 'all'} | {selected.sum():,} | {scores} |", flush=True)


if __name__ == "__main__":
    main()

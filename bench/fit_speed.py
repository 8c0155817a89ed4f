"""The time and memory of `jp.fit` with a standard error per row, beside R's ashr if it is given.

python -m bench fit_speed [--rscript PATH]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

import jaxposi as jp

ASHR = """
rows <- read.csv(commandArgs(TRUE)[1], header = FALSE)
fit <- function() ashr::ash(rows$V1, rows$V2, mixcompdist = "normal", outputlevel = 0)
for (run in 1:2) cat(system.time(fit())[[3]], "")
"""


def draw(rows):
    random = np.random.default_rng(rows)
    se = np.exp(random.normal(0, 0.5, rows))
    b = random.choice([0, 0.7, 3], rows, p=[0.8, 0.15, 0.05]) * random.normal(size=rows)
    b += se * random.normal(size=rows)
    return b, se


def report(label, b, se, selection="auto"):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        jp.fit(b, se, selection)
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"{label:42} first {seconds[0]:6.3f} s  again {seconds[1]:6.3f} s  peak so far {peak:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rscript", help="an Rscript that has ashr")
    rscript = parser.parse_args().rscript
    for rows in (100_000, 300, 4000, 10_000_000):
        b, se = draw(rows)
        report(f"{rows:,} rows", b, se)
        report(f"{rows:,} rows around 20", b + 20, se)
        report(f"{rows:,} hits, the cut not given", b + np.copysign(1.96 * se, b), se)
    thresholds = np.random.default_rng(0).uniform(1.5, 6, rows)
    report(f"{rows:,} hits with a threshold per row", (thresholds + abs(b)) * se, se, thresholds)
    if rscript:
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            np.savetxt(file.name, np.transpose(draw(100_000)), delimiter=",")
            seconds = subprocess.check_output([rscript, "-e", ASHR, file.name], text=True).split()
        print(f"ashr, 100,000 rows, the prior only: first {seconds[0]} s, again {seconds[1]} s")


if __name__ == "__main__":
    main()

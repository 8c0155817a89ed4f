"""Coverage of the submodel's target with no prior and no σ given, for each way of choosing the model.

Columns have correlations 0.5^|i−j| and σ is 1. No truth is a draw from the prior that is learned.
The cross-validated lasso is slow and keeps many columns, so it gets a third of the data sets.

python -m bench regression_learned [--shapes 100x30 100x300] [--truths sparse dense] [--replicates 300]
python -m bench regression_learned --kind fixed --shapes 100x10 100x30
"""

import argparse
import itertools
from collections import defaultdict

import numpy as np

import jaxposi as jp
from bench.truth.regression_models import (
    TRUTHS,
    covered,
    describe_coverage,
    simulate_regression,
    submodel_target,
)


def rules(X, y):
    if options.kind == "fixed":
        return {"screen": jp.Screen(2), "lasso": jp.Lasso(1.5, standardize=True), "steps": jp.Stepwise(5)}
    most_correlated = np.argsort(-np.abs(np.corrcoef(y, X.T)[0, 1:]))[:8]
    return {
        "cv": jp.Lasso("cv"),
        "bic": jp.Stepwise(),
        "steps": jp.Stepwise(5),
        "columns": jp.Columns(most_correlated),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--shapes", nargs="+", default=["100x30", "100x300"])
parser.add_argument("--truths", nargs="+", choices=TRUTHS, default=["sparse", "dense"])
parser.add_argument("--rules", nargs="+", help="default: all of the kind's")
parser.add_argument("--kind", choices=["random", "fixed"], default="random")
parser.add_argument("--replicates", type=int, default=300)
parser.add_argument("--ess", type=int, default=300)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

for shape, truth in itertools.product(options.shapes, options.truths):
    rng, hits, failures = np.random.default_rng(options.seed), defaultdict(list), 0
    for replicate in range(options.replicates):
        X, mean, y = simulate_regression(rng, *map(int, shape.split("x")), truth)
        for name, rule in rules(X, y).items():
            if name not in (options.rules or [name]) or (
                name == "cv" and 3 * replicate >= options.replicates
            ):
                continue
            try:
                fit = jp.regression(X, y, rule, kind=options.kind, ess=options.ess, key=replicate)
            except jp.ConvergenceError:
                failures += 1
                continue
            hits[name].append(covered(fit, submodel_target(X, mean, fit.model)))
    for name, found in hits.items():
        print(f"{shape:8} {truth:7} {name:8} {describe_coverage(found)}", flush=True)
    if failures:
        print(f"{failures} fits did not converge")

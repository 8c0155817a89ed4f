"""Coverage of the 95% intervals under each kind's own truncated model, for ten correlated columns.

python bench/regression_coverage.py [--kind fixed] [--rule lasso] [--replicates 200] [--seed 0]
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

import jaxposi as jp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from regression_models import SPARSE, autoregressive, coverage_hits

RULES = {"screen": jp.Screen(2.0), "lasso": jp.Lasso(2.0)}
SIGNS = np.array([0, 1, 1, 0, 0, -1, 0, 0, 1, 0])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kind", nargs="+", default=["random", "fixed"])
parser.add_argument("--rule", nargs="+", default=list(RULES))
parser.add_argument("--replicates", type=int, default=200)
parser.add_argument("--ess", type=int, default=500)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

for kind, rule in itertools.product(arguments.kind, arguments.rule):
    rng, gram = np.random.default_rng(arguments.seed), autoregressive(10, 0.5)
    hits = coverage_hits(rng, gram, RULES[rule], SIGNS, SPARSE, kind, arguments.replicates, ess=arguments.ess)
    covered, counts = np.array([hit.sum(1) for hit in hits]), np.array([hit.shape[1] for hit in hits])
    adjusted, naive = covered.sum(0) / counts.sum()
    # Intervals from one data set are dependent, so the error is taken over data sets.
    error = np.linalg.norm(covered[:, 0] - adjusted * counts) / counts.sum()
    print(
        f"{kind:6} {rule:6} {covered[:, 0].sum()} of {counts.sum()} intervals from {len(hits)} data sets: "
        f"{adjusted:.1%} ± {error:.1%} (naive {naive:.1%})",
        flush=True,
    )

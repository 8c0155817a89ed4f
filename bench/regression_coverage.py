"""Coverage of the 95% intervals under each kind's own truncated model, for ten correlated columns.

python -m bench regression_coverage [--kind fixed] [--rule lasso] [--replicates 200] [--seed 0]
"""

import argparse
import itertools

import numpy as np

import jaxposi as jp
from bench.truth.regression_models import SPARSE, autoregressive, coverage_hits, describe_coverage

RULES = {"screen": jp.Screen(2.0), "lasso": jp.Lasso(2.0), "steps": jp.Stepwise(4)}
# The fixed kind's model: each column's sign, times the step at which it enters.
STEPS = np.array([0, 1, 4, 0, 0, -2, 0, 0, 3, 0])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kind", nargs="+", default=["random", "fixed"])
parser.add_argument("--rule", nargs="+", default=list(RULES))
parser.add_argument("--replicates", type=int, default=200)
parser.add_argument("--ess", type=int, default=500)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

for kind, rule in itertools.product(arguments.kind, arguments.rule):
    rng, gram = np.random.default_rng(arguments.seed), autoregressive(10, 0.5)
    signs = STEPS if rule == "steps" else np.sign(STEPS)
    hits = coverage_hits(rng, gram, RULES[rule], signs, SPARSE, kind, arguments.replicates, ess=arguments.ess)
    print(f"{kind:6} {rule:6} {describe_coverage(hits)}", flush=True)

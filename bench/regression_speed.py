"""The time of a regression with default settings, compilation included.

python -m bench regression_speed [--rows 500] [--columns 20] [--kind fixed] [--rule screen] [--prior sparse]
"""

import argparse
import time

import numpy as np

import jaxposi as jp

PRIORS = {
    "sparse": jp.NormalMixture([0.9, 0.1], [0.2, 2.0], units="z"),
    "spike": jp.NormalMixture([0.8, 0.2], [0.0, 3.0], units="z"),
    "laplace": jp.LaplaceMixture([0.9, 0.1], [0.1, 1.0], units="z"),
    "student": jp.StudentT(3, 0.7, units="z"),
    "flat": jp.Flat(),
    "none": None,
}
RULES = {
    "screen": jp.Screen(2.0),
    "lasso": jp.Lasso(2.0),
    "steps": jp.Stepwise(5),
    "cv": jp.Lasso("cv"),
    "bic": jp.Stepwise(),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=500)
parser.add_argument("--columns", type=int, default=20)
parser.add_argument("--kind", default="fixed")
parser.add_argument("--rule", choices=RULES, default="screen")
parser.add_argument("--prior", choices=PRIORS, default="sparse")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

rng = np.random.default_rng(options.seed)
X = rng.normal(size=(options.rows, options.columns))
for column in range(1, options.columns):
    X[:, column] = 0.5 * X[:, column - 1] + 0.75**0.5 * X[:, column]
X /= np.linalg.norm(X, axis=0)
y = X[:, rng.choice(options.columns, 4, replace=False)] @ [5, -3, 2.5, 2] + rng.normal(size=options.rows)
prior = PRIORS[options.prior]
sigma = None if prior is None or options.rows > 2 * options.columns else 1.0

start = time.perf_counter()
fit = jp.regression(X, y, RULES[options.rule], prior, kind=options.kind, sigma=sigma)
print(f"{fit.description} {time.perf_counter() - start:.1f} s")
if report := fit.diagnostics:
    print(
        f"An effective sample size of {report.ess.min():,.0f} from {report.draws:,} draws; "
        f"R-hat {report.r_hat.max():.3f}, simulator error {report.simulator_error:.1%}"
    )
if options.kind == "random":
    start = time.perf_counter()
    jp.regression(X, y, jp.Stepwise(3), prior, kind="random", sigma=sigma)
    print(f"A second model on the same data: {time.perf_counter() - start:.2f} s")

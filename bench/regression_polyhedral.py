"""Lengths and coverage of 95% intervals, beside the polyhedral ones and data splitting. σ is known.

The polyhedral intervals are those of selectiveInference's `fixedLassoInf` and `fsInf`, computed here
without their search limit of 100 standard errors. `--check` compares them with the `lassoinf` package.

python -m bench regression_polyhedral diabetes [--check]
python -m bench regression_polyhedral sparse dense [--replicates 200] [--flat 40]
"""

import argparse
import itertools
from collections import defaultdict

import numpy as np
from scipy.special import log_ndtr
from sklearn.datasets import load_diabetes

import jaxposi as jp
from bench.truth.regression_models import coverage, simulate_regression, submodel_target

# A coefficient was narrowly selected if its estimate is within this many standard errors of another model.
NARROW = 0.5
METHODS = {
    "random": {"kind": "random"},
    "fixed": {"kind": "fixed"},
    "flat": {"kind": "fixed", "prior": jp.Flat()},
}


def reduced(X):
    lengths = np.linalg.norm(X - X.mean(0), axis=0)
    return (X - X.mean(0)) / lengths, lengths


def log_between(lower, upper):
    lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
    return log_ndtr(upper) + np.log(-np.expm1(log_ndtr(lower) - log_ndtr(upper)))


def polyhedral(X, y, rule, sigma):
    """The model, the intervals' ends, and how far each estimate was from its truncation."""
    columns, lengths = reduced(X)
    signs = rule.signs(columns, lengths, y - y.mean())
    event, model = rule.event(columns.T @ columns, lengths, signs), np.flatnonzero(signs)
    if isinstance(rule, jp.Stepwise):
        faces, bounds = event.faces @ event.contrasts, 0
    else:  # the lasso's conditions on the other columns are independent of the estimates
        faces = signs[model, None] * event.contrasts[model]
        bounds = np.where(signs > 0, event.upper, -event.lower)[model]
    estimator = np.linalg.pinv(columns[:, model]) / lengths[model, None]
    norms = np.linalg.norm(estimator, axis=1)
    with np.errstate(divide="ignore"):
        room = (bounds - faces @ columns.T @ y)[:, None] / (sigma * faces @ columns.T @ estimator.T / norms)
    below, above = room.max(0, where=room < 0, initial=-np.inf), room.min(0, where=room > 0, initial=np.inf)
    low, high = np.full((2, len(model)), -14.0), np.full((2, len(model)), 14.0)
    for _ in range(50):
        shift = np.sinh(middle := (low + high) / 2)
        log_cdf = log_between(below - shift, -shift) - log_between(below - shift, above - shift)
        low, high = np.where(log_cdf > np.log([[0.975], [0.025]]), [middle, high], [low, middle])
    return model, estimator @ y + sigma * norms * shift, np.minimum(-below, above)


def split(rng, X, y, rule, sigma):
    """Selects on half of the rows. Returns the model, its intervals on the rest, and those rows."""
    first, second = np.array_split(rng.permutation(len(y)), 2)
    model = np.flatnonzero(rule.signs(*reduced(X[first]), y[first] - y[first].mean()))
    estimator = np.linalg.pinv(X[second][:, model] - X[second][:, model].mean(0))
    half = 1.959964 * sigma * np.linalg.norm(estimator, axis=1)
    return model, estimator @ y[second] + np.outer([-1, 1], half), second


def by_lassoinf(X, y, penalty, sigma):
    from lassoinf.lasso import LassoInference
    from sklearn.linear_model import LassoLars

    beta, gram, bound = LassoLars(penalty / len(y)).fit(X, y).coef_, X.T @ X, np.full(X.shape[1], np.inf)
    penalties, scores = np.full(len(beta), float(penalty)), X.T @ y
    arguments = beta, gram @ beta - scores, gram, penalties, -bound, bound, scores, sigma**2 * gram
    return LassoInference(*arguments, scalar_noise=0).summary_[["lower_conf", "upper_conf"]].to_numpy().T


def diabetes(check):
    (X, y), names = load_diabetes(return_X_y=True), np.array(load_diabetes().feature_names)
    sigma = np.sqrt(np.linalg.lstsq(X, y - y.mean())[1][0] / (len(y) - 11))
    for rule in jp.Lasso(100), jp.Stepwise(5):
        model, ends, gaps = polyhedral(X, y, rule, sigma)
        found = {
            name: jp.regression(X, y, rule, **method, sigma=sigma, ess=4000).interval()
            for name, method in METHODS.items()
        } | {"polyhedral": ends}
        if check and isinstance(rule, jp.Lasso):
            found["lassoinf"] = by_lassoinf(X, y, 100, sigma)
        # On half of the rows, half the penalty is the same penalty per row.
        on_half = jp.Lasso(50) if isinstance(rule, jp.Lasso) else rule
        half_model, half_ends, _ = split(np.random.default_rng(0), X, y, on_half, sigma)
        print(rule, "| gap |", " | ".join(found))
        for row, name in enumerate(names[model]):
            print(
                name,
                f"{gaps[row]:.2f}",
                *(f"[{a[row]:.0f}, {b[row]:.0f}]" for a, b in found.values()),
                sep=" | ",
            )
        print(
            "splitting:",
            *(f"{name} [{a:.0f}, {b:.0f}]" for name, a, b in zip(names[half_model], *half_ends, strict=True)),
        )


def simulation(truth, rule, options):
    rng, found = np.random.default_rng(options.seed), defaultdict(list)
    for replicate in range(options.replicates):
        X, mean, y = simulate_regression(rng, 100, 10, truth)
        model, ends, gaps = polyhedral(X, y, rule, 1)
        if not len(model):
            continue
        intervals, target = {"polyhedral": ends}, submodel_target(X, mean, model)
        for name in list(METHODS)[: 2 + (replicate < options.flat)]:
            try:
                intervals[name] = jp.regression(
                    X, y, rule, **METHODS[name], sigma=1, ess=300, key=replicate
                ).interval()
            except jp.ConvergenceError as error:
                print(f"data set {replicate}, {name}: {error}")
        estimator = np.linalg.pinv(X[:, model] - X[:, model].mean(0))
        estimate, se = estimator @ y, np.linalg.norm(estimator, axis=1)
        for method, (lower, upper) in intervals.items():
            is_far = np.maximum(estimate - lower, upper - estimate) > 100 * se
            found[method].append(
                [
                    (lower <= target) & (target <= upper),
                    upper - lower,
                    gaps,
                    is_far,
                    np.diff(ends, axis=0)[0],
                ]
            )
        model, (lower, upper), rows = split(rng, X, y, rule, 1)
        target, nothing = submodel_target(X[rows], mean[rows], model), np.full(len(model), np.nan)
        found["splitting"].append(
            [(lower <= target) & (target <= upper), upper - lower, nothing, nothing > 0, nothing]
        )
    for method, sets in found.items():
        (share, error), (_, lengths, gaps, is_far, rival) = (
            coverage([s[0] for s in sets]),
            np.hstack(sets),
        )
        line = f"{truth} {rule!r} {method}: {share:.1%} ± {error:.1%} of {len(sets)} data sets"
        line += f", median length {np.median(lengths):.2f}"
        if (narrow := gaps < NARROW).any():
            median = np.median(lengths[narrow])
            line += f"; of {narrow.sum()} narrowly selected {median:.2f}"
            line += f", or {median / np.median(rival[narrow]):.2f} of polyhedral"
            line += f", {is_far[narrow].mean():.1%} past 100 se"
        print(line, flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+", choices=["diabetes", "sparse", "dense"])
parser.add_argument("--replicates", type=int, default=200)
parser.add_argument("--flat", type=int, default=40, help="how many data sets the flat prior is run on")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--check", action="store_true")
options = parser.parse_args()
if "diabetes" in options.data:
    diabetes(options.check)
truths = [name for name in options.data if name != "diabetes"]
for truth, rule in itertools.product(truths, [jp.Lasso(1.5, standardize=True), jp.Stepwise(5)]):
    simulation(truth, rule, options)

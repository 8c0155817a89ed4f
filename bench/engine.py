"""First and warm calls beside the two baselines.

python -m bench engine [WORD ...] [--runs N]

Words choose the jobs whose names hold them. Each side of each job runs in a fresh process with nothing
cached on disk, and gets a new prior on each call. A warm time is the median of at least seven calls.
Each figure is the median over the runs.
"""

import argparse
import functools
import itertools
import json
import subprocess
import sys
import time

import jax
import numpy as np

from bench import baseline, sweep_baseline
from jaxposi import NormalMixture, posterior, risk, tune

TWO = baseline.WEIGHTS, baseline.SCALES
TWENTY = 0.8 ** np.arange(20) / (0.8 ** np.arange(20)).sum(), np.geomspace(0.05, 2.5, 20)
THRESHOLDS = np.linspace(0, 6, 500)


def moments(b, thresholds, se, weights, scales):
    return posterior(b, thresholds, NormalMixture(weights, scales), se, kind="fixed").moments()


def total(thresholds, weights, scales):
    return risk(thresholds, NormalMixture(weights, scales), kind="fixed").total


def pairs(count, prior=TWO, threshold=None):
    b, thresholds, se = baseline.pairs(count)
    if threshold is not None:
        b, thresholds = b - thresholds + threshold, np.full(count, threshold)
    return (
        lambda *prior: moments(b, threshold or thresholds, 1.0, *prior),
        lambda *prior: baseline.fixed_moments(b, thresholds, se, *prior),
        prior,
    )


def sweep(rows, transform):
    b, _, se = baseline.pairs(rows, vary_se=True)

    def ours(b, se, thresholds, *prior):
        return moments(b[:, None], thresholds, se[:, None], *prior)

    calls = (functools.partial(transform(side), b, se, THRESHOLDS) for side in (ours, sweep_baseline.sweep))
    return *calls, TWENTY


def with_prior_gradient(function):
    return jax.jit(jax.value_and_grad(lambda *arguments: function(*arguments)[0].sum(), (3, 4)))


def risks(transform, thresholds=THRESHOLDS, prior=TWO):
    ours, theirs = transform(total), transform(sweep_baseline.total_risk)
    return lambda *prior: ours(thresholds, *prior), lambda *prior: theirs(thresholds, *prior), prior


def with_gradient(function):
    return jax.jit(jax.value_and_grad(lambda *arguments: function(*arguments).sum(), (0, 1, 2)))


def tuning(transform):
    def best(weights, scales):
        return tune(NormalMixture(weights, scales), kind="fixed")

    return transform(best), *risks(transform)[1:]


def plain(function):
    return function


JOBS = {
    "10,000 rows, one threshold": lambda: pairs(10_000, threshold=2.0),
    "100,000 pairs": lambda: pairs(100_000),
    "100,000 pairs, 20 components": lambda: pairs(100_000, TWENTY),
    "1 million pairs": lambda: pairs(1_000_000),
    "10,000 rows with their own se × 500 thresholds, 20 components": lambda: sweep(10_000, plain),
    "that sweep under `jit`": lambda: sweep(10_000, jax.jit),
    "1,000 rows of it and the gradient in 40 parameters, under `jit`": lambda: sweep(
        1000, with_prior_gradient
    ),
    "risk at 500 thresholds": lambda: risks(plain),
    "risk at 500 thresholds, under `jit`": lambda: risks(jax.jit),
    "risk at one threshold and its gradient in 41 parameters, under `jit`": lambda: risks(
        with_gradient, np.array([2.0]), TWENTY
    ),
    "risk for 100 priors × 500 thresholds, by `vmap` under `jit`": lambda: risks(
        lambda function: jax.jit(jax.vmap(function, (None, None, 0))),
        prior=(TWO[0], TWO[1] * np.linspace(0.5, 1.2, 100)[:, None]),
    ),
    "`tune`, beside one sweep of 500 thresholds": lambda: tuning(plain),
    "`tune` under `jit`, beside that sweep": lambda: tuning(jax.jit),
}


def measure(name, side):
    """The seconds of the first call and of a warm one."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    *calls, (weights, scales) = JOBS[name]()
    times = []
    for count in itertools.count():
        start = time.perf_counter()
        jax.block_until_ready(calls[side](weights, scales * (1 + count / 1000)))
        times.append(time.perf_counter() - start)
        if count >= 7 and (sum(times[1:]) > 0.3 or count == 100):
            return times[0], float(np.median(times[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--side", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side is not None:
        print(json.dumps(measure(options.words[0], options.side)))
        return
    print("| job | first call, s | ratio | warm, ms | ratio |\n|---|---|---|---|---|")
    for name in JOBS:
        if all(word in name for word in options.words):
            command = [sys.executable, "-m", "bench", "engine", name, "--side"]
            runs = [
                [json.loads(subprocess.check_output([*command, side])) for side in "01"]
                for _ in range(options.runs)
            ]
            ours, theirs = np.swapaxes(runs, 0, 1)
            (first, warm), ratios = np.median(ours, 0), np.median(theirs / ours, 0)
            print(
                f"| {name} | {first:.2g} | {ratios[0]:.2g} | {warm * 1e3:.3g} | {ratios[1]:.3g} |", flush=True
            )


if __name__ == "__main__":
    main()

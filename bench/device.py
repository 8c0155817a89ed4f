"""Compiled calls on arrays that are already on the default device, such as a GPU.

python -m bench device [WORD ...] [--float64]

Words choose the jobs whose names hold them. Both sides run under `jit` in one process. The error is the
worst on a sample, against a plain call in float64: relative for a risk, and otherwise in the larger of one
standard error and the value.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

from bench import baseline, sweep_baseline
from bench.engine import THRESHOLDS, TWENTY, TWO, moments, total, with_gradient
from jaxposi import NormalMixture, posterior, tune

BASELINE_PAIRS = 10**6  # its time grows in proportion, so it runs on no more


def interval(b, thresholds, se, weights, scales):
    return posterior(b, thresholds, NormalMixture(weights, scales), se, kind="fixed").interval()


def best(weights, scales):
    return tune(NormalMixture(weights, scales), kind="fixed").risk.total


def rows_error(summary, arguments, found):
    chosen = np.unravel_index(np.random.default_rng(0).integers(found[0].size, size=500), found[0].shape)
    rows = [np.broadcast_to(x, found[0].shape)[chosen] for x in arguments[:3]]
    exact, found = np.array(summary(*rows, *arguments[3:])), np.array([x[chosen] for x in found], float)
    if summary is moments:
        exact[1], found[1] = exact[1] ** 0.5, found[1] ** 0.5
    return np.max(abs(found - exact) / np.maximum(abs(exact), rows[2]))


def pairs(count, summary=moments):
    b, thresholds, se = baseline.pairs(count)
    theirs = baseline.fixed_moments, [x[:BASELINE_PAIRS] for x in (b, thresholds, se)], count / BASELINE_PAIRS
    return summary, (b, thresholds, 1.0, *TWO), theirs


def sweep(rows, count):
    (b, _, se), thresholds = baseline.pairs(rows, vary_se=True), np.linspace(0, 6, count)
    theirs = sweep_baseline.sweep, (b, se, thresholds, *TWENTY), 1
    return moments, (b[:, None], thresholds, se[:, None], *TWENTY), theirs


def risks(transform, *arguments):
    return transform(total), arguments, (transform(sweep_baseline.total_risk), arguments, 1)


JOBS = {
    "10 million pairs": lambda: pairs(10**7),
    "100 million pairs": lambda: pairs(10**8),
    "10 million intervals": lambda: pairs(10**7, interval),
    "10,000 rows with their own se × 500 thresholds, 20 components": lambda: sweep(10**4, 500),
    "100,000 such rows × 1,000 thresholds": lambda: sweep(10**5, 1000),
    "risk at 500 thresholds": lambda: risks(jax.jit, THRESHOLDS, *TWO),
    "risk at one threshold and its gradient in 41 parameters": lambda: risks(
        with_gradient, np.array([2.0]), *TWENTY
    ),
    "risk for 100 priors × 500 thresholds, by `vmap`": lambda: risks(
        lambda function: jax.vmap(function, (None, None, 0)),
        THRESHOLDS,
        TWO[0],
        TWO[1] * np.linspace(0.5, 1.2, 100)[:, None],
    ),
    "`tune`, beside one sweep of 500 thresholds": lambda: (best, TWO, risks(jax.jit, THRESHOLDS, *TWO)[2]),
}


def timed(function, arguments):
    """The result, and the seconds of the first call and of a warm one."""
    function, arguments = jax.jit(function), jax.block_until_ready(list(map(jnp.asarray, arguments)))
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    first = time.perf_counter() - start
    return jax.device_get(result), first, baseline.seconds(lambda: function(*arguments), 15)


def error(function, arguments, found):
    if function in (moments, interval):
        return rows_error(function, arguments, found)
    if function is best:
        return abs(found / best(*arguments) - 1)
    thresholds, weights, scales = arguments
    exact = np.squeeze([total(thresholds, weights, each) for each in np.atleast_2d(scales)])
    return np.max(abs(jax.tree.leaves(found)[0] / exact - 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.float64)
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| job | first call, s | warm, ms | ratio | error |\n|---|---|---|---|---|")
    for name, job in JOBS.items():
        if all(word in name for word in options.words):
            function, arguments, (*theirs, times) = job()
            found, first, warm = timed(function, arguments)
            ratio, worst = times * timed(*theirs)[2] / warm, error(function, arguments, found)
            print(f"| {name} | {first:.2g} | {warm * 1e3:.3g} | {ratio:.3g} | {worst:.0e} |", flush=True)


if __name__ == "__main__":
    main()

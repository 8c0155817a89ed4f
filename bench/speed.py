"""Speed as a ratio to baseline.py, with each row's error.

python -m bench speed [WORD ...]

Words choose the jobs whose names hold them. A time is the median of five warm public calls, interpolant
included. The baseline is timed again beside every job, since a shared machine drifts.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxposi as jp
from bench import baseline
from bench.truth import oracle

SPARSE = jp.NormalMixture(baseline.WEIGHTS, baseline.SCALES)
TWENTY = jp.NormalMixture(0.8 ** np.arange(20), np.geomspace(0.05, 10, 20))
PRIORS = {
    "2 normals": SPARSE,
    "20 normals": TWENTY,
    "Laplace": jp.LaplaceMixture([0.9, 0.1], [0.1, 1]),
    "Student": jp.StudentT(3, 0.7),
    "flat": jp.Flat(),
}
PER_ROW, PER_SE, PER_BOTH, SWEEP = "threshold per row", "se per row", "threshold and se per row", "sweep"


def workloads(rows):
    b, thresholds, se = baseline.pairs(rows, vary_se=True)
    return {
        PER_ROW: (b / se, thresholds, 1.0),
        PER_SE: (b + (3 - thresholds) * se, 3.0, se),
        PER_BOTH: (b[: rows // 10], thresholds[: rows // 10], se[: rows // 10]),
        SWEEP: (np.linspace(-8, 8, rows // 1000)[:, None], np.linspace(0, 6, 1000)[None, :], 1.0),
    }


def jobs():
    for prior in PRIORS:
        for workload in (PER_ROW, PER_SE, PER_BOTH, SWEEP):
            yield "moments", "fixed", prior, workload
    for summary in ("interval", "lfsr"):
        yield summary, "fixed", "2 normals", PER_ROW
    for summary in ("moments", "interval"):
        yield summary, "random", "20 normals", PER_SE


def error(summary, kind, prior, inputs, results, count=12):
    """The worst error on a sample: against the direct kernel on 20,000 rows, and a fine grid on a few."""
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    chosen = np.unravel_index(np.random.default_rng(1).integers(np.prod(shape), size=20_000), shape)
    b, thresholds, se = (np.broadcast_to(np.asarray(column, float), shape)[chosen] for column in inputs)
    found = np.array([np.asarray(result, float)[chosen] for result in jax.tree.leaves(results)])
    direct = jp.posterior(b, thresholds, prior, se, kind=kind, integrator=jp.Grid(160))
    if summary == "lfsr":
        return np.max(abs(found[0] - direct.lfsr()) / (direct.lfsr() + 1e-30))
    mean, var = direct.moments()
    scale = np.maximum(se, var**0.5)
    if summary == "interval":
        return np.max(abs(found - direct.interval()) / scale)
    found[1] **= 0.5
    rows = zip(b[:count], thresholds, se, strict=False)
    fine = np.array([oracle.mean_and_std(x, -cut, cut, prior, s, kind) for x, cut, s in rows]).T
    return max(
        np.max(abs(found - [mean, var**0.5]) / scale), np.max(abs(found[:, :count] - fine) / scale[:count])
    )


def floor_seconds(b, thresholds):
    """One fused pass that reads two inputs and writes two outputs."""
    one_pass = jax.jit(lambda b, thresholds: (b + thresholds, b * thresholds))
    return baseline.seconds(lambda: one_pass(b, thresholds))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--arrays", choices=["numpy", "float64", "float32"], default="numpy")
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args(arguments)
    jax.config.update("jax_enable_x64", True)
    data = workloads(options.rows)
    if options.arrays != "numpy":
        data = jax.tree.map(lambda column: jnp.asarray(column, options.arrays), data)

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {options.arrays} arrays")
    floor = floor_seconds(*map(jnp.asarray, data[PER_ROW][:2])) / options.rows
    print(f"Reading the inputs and writing the outputs alone: {floor * 1e9:.2f} ns a pair\n")
    print("| job | ns a pair | baseline | ratio | error | first call, s |\n|---|---|---|---|---|---|")
    for summary, kind, prior, workload in jobs():
        name = f"{summary}, {kind}, {prior}, {workload}"
        if not all(word in name for word in options.words):
            continue
        b, thresholds, se = data[workload]

        def call(inputs=(b, thresholds, PRIORS[prior], se), summary=summary, kind=kind):
            return getattr(jp.posterior(*inputs, kind=kind), summary)()

        start = time.perf_counter()
        results = jax.block_until_ready(call())
        first = time.perf_counter() - start
        ours = baseline.seconds(call) / jax.tree.leaves(results)[0].size
        unit = baseline.seconds_per_pair(100_000)
        worst = error(summary, kind, PRIORS[prior], data[workload], results)
        print(
            f"| {name} | {ours * 1e9:.4g} | {unit * 1e9:.0f} |",
            f"{unit / ours:.3g} | {worst:.0e} | {first:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

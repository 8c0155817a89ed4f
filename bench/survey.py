"""Every array function through every interface, cold and warm: `python -m bench.survey [NAME ...]`.

Each function runs in a process of its own. A cell reads `first call s / warm ms / peak MB`, where
the peak is the growth of resident memory over the inputs (Linux only). Plain calls take NumPy
arrays; the rest take float64 JAX arrays. `grad` is in the first argument, and `vmap` is over two
halves of the rows.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxposi as jp
from jaxposi import frequentist as fq

PRIOR = jp.NormalMixture([0.7, 0.25, 0.05], [0, 0.8, 4])
KEY = 0


def post(b, cuts, prior=PRIOR):
    return jp.posterior(b, cuts, prior, kind="fixed")


FUNCTIONS = {
    "moments": lambda b, cuts: post(b, cuts).moments(),
    "moments, grad in the scales too": lambda b, cuts: post(
        b, cuts, jp.NormalMixture(PRIOR.weights, PRIOR.scales + 0 * b[0])
    ).moments(),
    "interval": lambda b, cuts: post(b, cuts).interval(),
    "ppf": lambda b, cuts: post(b, cuts).ppf(0.3),
    "mode": lambda b, cuts: post(b, cuts).mode(),
    "cdf": lambda b, cuts: post(b, cuts).cdf(0.5),
    "logpdf": lambda b, cuts: post(b, cuts).logpdf(0.5),
    "lfsr": lambda b, cuts: post(b, cuts).lfsr(),
    "lfdr": lambda b, cuts: post(b, cuts).lfdr(),
    "sample": lambda b, cuts: post(b[0], cuts[0]).sample(jax.random.key(KEY), len(b)),
    "risk": lambda b, cuts: jp.risk(abs(b) / 2, PRIOR, kind="fixed").total,
    "tune": lambda b, cuts: jp.tune(PRIOR, abs(b) / 4, kind="random", cost=1.0).threshold,
    "selection_probability": lambda b, cuts: jp.selection_probability(b, cuts),
    "truncated_logpdf": lambda b, cuts: jp.truncated_logpdf(b, cuts / 2, cuts),
    "joint_logpdf": lambda b, cuts: jp.joint_logpdf(b / 2, b, cuts, PRIOR, kind="random"),
    "simulate": lambda b, cuts: jp.simulate(jax.random.key(KEY), len(b), abs(b[0]), PRIOR, kind="random"),
    "log_likelihood": lambda b, cuts: jp.log_likelihood(b, PRIOR, selection=cuts),
    "conditional_mle": lambda b, cuts: fq.conditional_mle(b, cuts),
    "conditional_interval": lambda b, cuts: fq.conditional_interval(b, cuts),
    "bh": lambda b, cuts: fq.bh(b).threshold,
}
INTERFACES = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.jit(jax.grad(lambda *x: sum(leaf.sum() for leaf in jax.tree.leaves(f(*x))))),
    "vmap": lambda f: jax.jit(lambda b, cuts: jax.vmap(f)(b.reshape(2, -1), cuts.reshape(2, -1))),
}


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(call, inputs):
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before, times = megabytes("VmRSS"), []
    while len(times) < 2 or (sum(times[1:]) < 0.3 and len(times) < 100):
        start = time.perf_counter()
        jax.block_until_ready(call(*inputs))
        times.append(time.perf_counter() - start)
    return (
        f"{times[0]:.1f} / {float(f'{np.median(times[1:]) * 1e3:.2g}'):g} / {megabytes('VmHWM') - before:.0f}"
    )


def survey(name, sizes, interfaces):
    jax.config.update("jax_enable_x64", True)
    for size in sizes:
        rng = np.random.default_rng(size)
        cuts = rng.uniform(1, 5, size)
        rows = ((cuts + rng.gamma(1.2, 1.3, size)) * rng.choice([-1, 1], size), cuts)
        cells = [
            measure(
                INTERFACES[way](FUNCTIONS[name]), rows if way == "plain" else list(map(jnp.asarray, rows))
            )
            for way in interfaces
        ]
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FUNCTIONS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10, 10_000, 10_000_000])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()
    if len(options.names) == 1:
        return survey(options.names[0], options.sizes, options.interfaces)
    print(
        f"| function | rows | {' | '.join(options.interfaces)} |\n{'|---' * (2 + len(options.interfaces))}|",
        flush=True,
    )
    for name in options.names:
        rest = ["--sizes", *map(str, options.sizes), "--interfaces", *options.interfaces]
        subprocess.run([sys.executable, "-m", "bench.survey", name, *rest], check=True)


if __name__ == "__main__":
    main()

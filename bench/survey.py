"""Every array function through every interface, cold and warm.

python -m bench survey [NAME ...]

Each function runs in a process of its own. A cell reads `first call s / warm ms / peak MB`, where
the peak is the growth of resident memory over the inputs (Linux only). Plain calls take NumPy
arrays; the rest take float64 JAX arrays. `grad` is in the first argument, `prior` is the gradient in
all nine of the prior's parameters, and `vmap` is over two halves of the rows.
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


def summary(name, *arguments):
    return lambda b, cuts, prior: getattr(jp.posterior(b, cuts, prior, kind="fixed"), name)(*arguments)


def conditional(method):
    return lambda b, cuts, _: fq.conditional_interval(b, cuts, method=method)


def regression(b, cuts, prior):
    columns = np.stack([b, cuts, np.roll(b, 1), np.roll(cuts, 1)], 1)
    return jp.regression(columns, b + np.roll(b, 2), jp.Screen(2.0), prior, kind="random").mean()


FUNCTIONS = {
    **{name: summary(name) for name in ("moments", "lfsr", "lfdr", "mode")},
    **{name: summary(name, 0.3) for name in ("cdf", "logpdf", "ppf")},
    "sample": lambda b, cuts, prior: jp.posterior(b[0], cuts[0], prior, kind="fixed").sample(
        jax.random.key(0), len(b)
    ),
    "risk": lambda b, _, prior: jp.risk(abs(b) / 2, prior, kind="fixed").total,
    "tune": lambda b, _, prior: jp.tune(prior, abs(b) / 4, kind="random", cost=1.0).threshold,
    "simulate": lambda b, _, prior: jp.simulate(jax.random.key(0), len(b), abs(b[0]), prior, kind="random"),
    "selection_probability": lambda b, cuts, _: jp.selection_probability(b, cuts),
    "truncated_logpdf": lambda b, cuts, _: jp.truncated_logpdf(b, cuts / 2, cuts),
    "adjusted_prior_logpdf": lambda b, cuts, prior: jp.adjusted_prior_logpdf(b, cuts, prior, kind="random"),
    "joint_logpdf": lambda b, cuts, prior: jp.joint_logpdf(b / 2, b, cuts, prior, kind="random"),
    "threshold_from_p": lambda b, *_: jp.threshold_from_p(0.1 / abs(b)),
    "log_likelihood": lambda b, cuts, prior: jp.log_likelihood(b, prior, selection=cuts),
    "fit": lambda b, cuts, _: jp.fit(b, selection=cuts).weights,
    "regression": regression,
    "conditional_mle": lambda b, cuts, _: fq.conditional_mle(b, cuts),
    **{f"{method}_interval": conditional(method) for method in ("equal", "shortest", "pratt")},
    "bh": lambda b, *_: fq.bh(b).threshold,
    "fcr_intervals": lambda b, cuts, _: fq.fcr_intervals(b, cuts > 3),
    "fwe_threshold": lambda b, *_: fq.fwe_threshold(100 * abs(b), method="sidak"),
    "tukey_intervals": lambda b, cuts, _: fq.tukey_intervals(b.reshape(-1, 5), cuts.reshape(-1, 5), 20),
}
EAGER = {"fit", "regression"}
IN_PRIOR = {"moments", "log_likelihood"}
# Where the survey would otherwise take minutes, or gigabytes.
MOST_ROWS = {"mode": 10**6, "shortest_interval": 10**6, "pratt_interval": 10**5, "tukey_intervals": 10**6}


def gradient(argument):
    def total(function):
        return lambda *inputs: sum((leaf**2).sum() for leaf in jax.tree.leaves(function(*inputs)))

    return lambda function: jax.jit(jax.grad(total(function), argument))


INTERFACES = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "grad": gradient(0),
    "prior": gradient(2),
    "vmap": lambda f: jax.jit(
        lambda b, cuts, prior: jax.vmap(f, (0, 0, None))(b.reshape(2, -1), cuts.reshape(2, -1), prior)
    ),
}


def applies(name, interface):
    return interface == "plain" or (name not in EAGER and (interface != "prior" or name in IN_PRIOR))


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
        size = min(size, MOST_ROWS.get(name, size))
        rng = np.random.default_rng(size)
        cuts = rng.uniform(1, 5, size)
        on_host = ((cuts + rng.gamma(1.2, 1.3, size)) * rng.choice([-1, 1], size), cuts, PRIOR)
        on_device = jax.tree.map(jnp.asarray, on_host)
        cells = [
            measure(INTERFACES[way](FUNCTIONS[name]), on_host if way == "plain" else on_device)
            if applies(name, way)
            else ""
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
        subprocess.run([sys.executable, "-m", "bench", "survey", name, *rest], check=True)


if __name__ == "__main__":
    main()

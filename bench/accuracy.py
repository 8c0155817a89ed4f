"""Worst errors over the promised range, on the device at hand.

python -m bench accuracy

Random priors, thresholds and estimates are checked against the fine grid in bench/truth/oracle.py. The
exit status is 1 if a promise is broken.
"""

import argparse
import sys

import jax
import numpy as np

import jaxposi as jp
from bench.truth import oracle
from jaxposi.numerics.precision import to_working

ROWS = 12
PROMISES = {"float64": 1e-7, "float32": 1e-4}


def random_prior(family, rng):
    scales = np.float32(10 ** rng.uniform(*rng.choice([(-3, 3), (-1, 1)]), 2))
    weights, locs = [1, 2.0 ** rng.integers(-12, 1)], np.float32(rng.normal(0, 3, 2) * (rng.random() < 0.3))
    if family == "normal":
        return jp.NormalMixture(weights, scales * [rng.random() < 0.8, 1], locs)
    if family == "Laplace":
        return jp.LaplaceMixture(weights, scales, locs)
    return jp.StudentT(rng.choice([1, 3, 30, 1000]), scales[0], locs[0]) if family == "Student" else jp.Flat()


def random_rows(rng):
    """Rows far out, just past the threshold, just short of it, and in between. All are exact in float32."""
    cuts = rng.uniform(0.01, 8, ROWS)
    near = cuts + rng.choice([-1, 1], ROWS) * 10 ** rng.uniform(-3, 0, ROWS)
    z = np.choose(
        rng.integers(3, size=ROWS), [rng.uniform(-40, 40, ROWS), near, cuts * rng.uniform(0, 1.5, ROWS)]
    )
    return np.float64(np.float32([z, cuts]))


@jax.jit
def compiled_moments(z, cuts, prior):
    """A plain call on a CPU would be worked out in float64."""
    return jp.posterior(z, cuts, prior, kind="fixed").moments()


def gauss_hermite_errors():
    z, prior = np.linspace(-12, 12, 97)[:, None] + 0.01, jp.NormalMixture([0.9, 0.1], [0.2, 2])
    for cut in (2, 4, 6, 8):
        cuts = np.linspace(0, cut, 9)
        named, default = (
            jp.posterior(z, cuts, prior, kind="fixed", integrator=rule)
            for rule in (jp.GaussHermite(), jp.Grid(160))
        )
        yield cut, max(abs(named.mean() - default.mean()).max(), abs(named.std() - default.std()).max())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--priors", type=int, default=25, help="random priors of each family")
    options = parser.parse_args(arguments)
    jax.config.update("jax_enable_x64", True)
    rng, kept = np.random.default_rng(0), True
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {options.priors * ROWS} rows a family\n")
    print("| prior | float64 | float32 |\n|---|---|---|")
    for family in ("normal", "Laplace", "Student", "flat"):
        errors = {dtype: [] for dtype in PROMISES}
        for _ in range(options.priors):
            prior, (z, cuts) = random_prior(family, rng), random_rows(rng)
            truth = np.array(
                [oracle.mean_and_std(x, -cut, cut, prior) for x, cut in zip(z, cuts, strict=True)]
            ).T
            for dtype, found in errors.items():
                mean, var = np.array(compiled_moments(*to_working((z, cuts, prior), np.dtype(dtype))))
                size = np.maximum(np.maximum(1, truth[1]), abs(truth[0]) * (dtype == "float32"))
                found.append(abs([mean, var**0.5] - truth) / size)
        print(
            f"| {family} |", " | ".join(f"{np.max(found):.0e}" for found in errors.values()), "|", flush=True
        )
        kept &= all(np.max(errors[dtype]) <= promise for dtype, promise in PROMISES.items())
    print(
        "\nGaussHermite() on the worked example's prior:",
        ", ".join(f"{error:.0e} up to B = {cut}" for cut, error in gauss_hermite_errors()),
    )
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())

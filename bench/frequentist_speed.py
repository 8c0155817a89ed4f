"""Speed of the conditional methods on a million rows, and of the PoSI constant beside a plain loop.

python -m bench frequentist_speed
"""

import itertools
import time

import numpy as np

from jaxposi import frequentist as fq


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def posi_by_loop(X, draws):
    R = np.linalg.qr(X, mode="r")
    noise, largest = np.random.default_rng(0).standard_normal((len(R), draws)), np.zeros(draws)
    for size in range(1, len(R) + 1):
        for model in itertools.combinations(range(len(R)), size):
            columns = R[:, model]
            contrasts = np.linalg.solve(columns.T @ columns, columns.T)
            contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
            largest = np.maximum(largest, np.abs(contrasts @ noise).max(0))
    return np.quantile(largest, 0.95)


rng = np.random.default_rng(0)
X = rng.normal(size=(100, 15)) + rng.normal(size=(100, 1))
first, warm = (timed(fq.posi_constant, X, draws=20_000) for _ in range(2))
plain, seconds = timed(posi_by_loop, X, 20_000)
print(
    f"K at p = 15, 20,000 draws: {first[0]:.3f} in {first[1]:.2f} s first and {warm[1]:.2f} s warm; "
    f"a loop gives {plain:.3f} in {seconds:.1f} s, "
    f"{seconds / first[1]:.1f}× and {seconds / warm[1]:.1f}× as long",
    flush=True,
)

threshold, se = rng.uniform(1, 6, 10**6), rng.uniform(0.5, 2, 10**6)
b = (threshold + rng.exponential(1, 10**6)) * se * rng.choice([-1, 1], 10**6)
for function in fq.conditional_mle, fq.conditional_interval:
    (_, first), (result, warm) = (timed(function, b, threshold, se) for _ in range(2))
    error = np.abs(np.array(result)[..., :50] - function(b[:50], threshold[:50], se[:50])).max()
    print(
        f"{function.__name__}, a million rows: {first:.2f} s first, {warm:.2f} s warm; "
        f"{error:.0e} from a small call"
    )

"""What the main jobs would launch on an H100, counted without one.

python -m bench launches

It needs `jax[cuda12]`. It compiles float32 programs and runs nothing, so it shows no speed.
"""

from bench.h100_plan import plan  # isort: skip  # it sets JAX up, so it comes first

import jax

from bench.engine import moments, total

TWO, TWENTY = [(2,), (2,)], [(20,), (20,)]
JOBS = {
    "10 million pairs": (moments, (10**7,), (10**7,), (), *TWO),
    "10,000 rows with their own se × 500 thresholds, 20 components": (
        moments,
        (10**4, 1),
        (500,),
        (10**4, 1),
        *TWENTY,
    ),
    "risk at 500 thresholds": (total, (500,), *TWO),
    "risk at one threshold and its gradient in 41 parameters": (jax.grad(total, (0, 1, 2)), (), *TWENTY),
}

if __name__ == "__main__":
    print("| job | launches | open loops | scratch, MB |\n|---|---|---|---|")
    for name, job in JOBS.items():
        launches, open_loops, scratch = plan(*job)
        print(f"| {name} | {launches:,} | {open_loops:,} | {scratch:,.0f} |", flush=True)

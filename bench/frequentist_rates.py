"""The frequentist methods' error rates, by simulation, and PoSI constants that are known exactly.

python -m bench frequentist_rates
"""

import numpy as np
from scipy import stats

from jaxposi import frequentist as fq

rng = np.random.default_rng(0)
FAMILIES, DRAWS = 100_000, 20_000


def show(name, values):
    print(f"{name:42} {np.mean(values):.4f} ± {np.std(values) / len(values) ** 0.5:.4f}", flush=True)


beta = np.where(np.arange(100) < 20, 2.5, 0.0)
z = rng.normal(beta, size=(FAMILIES, 100))
for method in "bonferroni", "sidak":
    show(f"family-wise error, {method}", abs(z - beta).max(1) >= fq.fwe_threshold(100, method=method))
se = np.sqrt(rng.chisquare(12, (FAMILIES, 1)) / 12)
show("family-wise error, Tukey", (fq.tukey_intervals(z[:, -6:], se, 12)[0] > 0).any((1, 2)))
selected = fq.bh(z).selected
count = np.maximum(selected.sum(1), 1)
show("false discovery rate (0.04 in theory)", selected[:, 20:].sum(1) / count)
lower, upper = fq.fcr_intervals(z, selected)
show("false coverage rate", ((lower > beta) | (upper < beta)).sum(1) / count)

for method in "equal", "shortest", "pratt":
    for mean in 0.0, 0.3, 1.0, 2.0, 3.0, 6.0:
        above, below = stats.norm.sf(2 - mean), stats.norm.cdf(-2 - mean)
        share = rng.uniform(-below, above, DRAWS)
        lower, upper = fq.conditional_interval(
            mean + np.sign(share) * stats.norm.isf(abs(share)), 2, method=method
        )
        show(f"coverage given |z| ≥ 2, {method}, β = {mean:g}", (lower <= mean) & (mean <= upper))

for size, df, exact in (1, None, 1.9600), (1, 4, 2.7764), (10, None, 2.7996), (20, None, 3.0160):
    constant = fq.posi_constant(np.eye(size), df=df)
    print(f"K, orthogonal, p = {size}, df = {df}: {constant:.4f} ± {constant.standard_error:.4f} for {exact}")

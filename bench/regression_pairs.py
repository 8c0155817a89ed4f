"""The sampler against quadrature, on any number of columns that fall into orthogonal pairs.

The posterior is then a product of two-dimensional ones, which the sampler is not told.

python -m bench regression_pairs [--columns 30] [--kind fixed] [--rule screen] [--prior student] [--ess N]
python -m bench regression_pairs --reference
"""

import argparse

import numpy as np
from scipy import linalg, stats
from scipy.special import log_ndtr, logsumexp, softmax

import jaxposi as jp
from bench.truth.regression_models import REFERENCE, SPARSE, fit_pair, with_gram

RULES = {"screen": jp.Screen(2), "lasso": jp.Lasso(2)}
PRIORS = {
    "sparse": (SPARSE, lambda x: 0.9 * stats.norm.pdf(x, 0, 0.2) + 0.1 * stats.norm.pdf(x, 0, 2)),
    "student": (jp.StudentT(3, 0.7), stats.t(3, 0, 0.7).pdf),
    "cauchy": (jp.StudentT(1, 0.3), stats.t(1, 0, 0.3).pdf),
    "flat": (jp.Flat(), np.ones_like),
}
# The correlation and Xᵀy of the first pairs. No later one has a selected column.
STRONG = [(0.6, (4, 2.6)), (0.6, (3.2, 1.5)), (-0.4, (3.6, -1)), (0.5, (-2.7, 0.3))]
REACH = 40


def log_selection(betas, gram, rule, signs):
    """The second statistic is integrated by Gauss's rule, and the first exactly."""
    contrasts, lower, upper = rule.event(gram, np.ones(2), signs)
    covariance = contrasts @ gram @ contrasts.T
    spread = np.sqrt(np.diag(covariance))
    means, lower, upper = (value / spread for value in (betas @ gram @ contrasts.T, lower, upper))
    rho, (x, weights) = covariance[0, 1] / spread.prod(), np.polynomial.legendre.leggauss(120)
    if signs[1]:
        second = np.append(lower[1] - REACH * (1 + x) ** 2 / 2, upper[1] + REACH * (1 + x) ** 2 / 2)
        second, weights = second[np.isfinite(second)], np.tile(weights * (1 + x), 2)[np.isfinite(second)]
    else:
        second = lower[1] + (upper[1] - lower[1]) * (1 + x) / 2
    centre = means[:, :1] + rho * (second - means[:, 1:])
    low, high = ((bound[0] - centre) / np.sqrt(1 - rho**2) for bound in (lower, upper))
    first = np.logaddexp(log_ndtr(low), log_ndtr(-high))
    return logsumexp(first - (second - means[:, 1:]) ** 2 / 2, 1, weights)


def pair_posterior(rho, scores, rule, density, kind):
    """The means and standard deviations for a pair whose first column is selected."""
    gram = np.array([[1, rho], [rho, 1]])
    X = with_gram(gram)
    signs = rule.signs(X, np.ones(2), np.linalg.solve(X.T, scores))
    steps = np.linspace(-1, 1, 101) * np.arcsinh(REACH / 0.6)
    grid = 0.6 * np.sinh(steps)
    betas = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    log_mass = np.log(density(grid) * np.cosh(steps))
    log_mass = np.add.outer(log_mass, log_mass).ravel() + betas @ scores - np.sum(betas @ gram * betas, 1) / 2
    weights = softmax(log_mass - (log_selection(betas, gram, rule, signs) if kind == "fixed" else 0))
    targets = betas @ (np.linalg.pinv(X[:, signs != 0]) @ X).T
    mean = weights @ targets
    return mean, np.sqrt(weights @ (targets - mean) ** 2)


def reference_errors():
    for prior, kind, rule, rho, scores, means, stds in REFERENCE:
        fit = fit_pair(rho, scores, rule(2), prior, kind)
        error = np.abs(np.subtract([fit.mean(), fit.std()], [means, stds])).max()
        print(f"{kind:6} {rule.__name__:6} scales {prior.scales}, Xᵀy {scores}: {error:.4f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=30)
    parser.add_argument("--kind", default="fixed")
    parser.add_argument("--rule", choices=RULES, default="screen")
    parser.add_argument("--prior", choices=PRIORS, default="student")
    parser.add_argument("--ess", type=int)
    parser.add_argument("--reference", action="store_true", help="the stored two-column cases instead")
    options = parser.parse_args()
    if options.reference:
        return reference_errors()
    rule, (prior, density), count = RULES[options.rule], PRIORS[options.prior], options.columns // 2

    rng, pairs = np.random.default_rng(0), STRONG[:count]
    exact = [pair_posterior(*pair, rule, density, options.kind) for pair in pairs]
    means, stds = map(np.concatenate, zip(*exact, strict=True))
    pairs += [(rng.choice([0.5, -0.4, 0.7]), rng.uniform(-1.5, 1.5, 2)) for _ in range(count - len(pairs))]
    X = with_gram(linalg.block_diag(*([[1, rho], [rho, 1]] for rho, _ in pairs)))
    y = np.linalg.solve(X.T, np.ravel([scores for _, scores in pairs]))
    fit = jp.regression(X, y, rule, prior, kind=options.kind, sigma=1, fit_intercept=False, ess=options.ess)
    error = abs(fit.mean() - means)
    print(
        f"{fit.description} Means within {(error / stds).max():.3f} sd, or "
        f"{(error / fit.diagnostics.mcse).max():.1f} mcse; standard deviations within "
        f"{abs(fit.std() / stds - 1).max():.1%}; effective size {fit.diagnostics.ess.min():,.0f}"
    )


if __name__ == "__main__":
    main()

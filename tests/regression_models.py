"""Regression problems with known answers, made without the library's sampler or simulator."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

import jaxposi as jp

SPARSE = jp.NormalMixture([0.9, 0.1], [0.2, 2.0])
UNIT = jp.NormalMixture([0.5, 0.5], [1.0, 1.0])

# Prior, kind, rule at 2, correlation, Xᵀy, then means and standard deviations by two-dimensional quadrature.
REFERENCE = [
    (SPARSE, "fixed", jp.Screen, 0.6, (3.2, 1.5), [0.709537], [1.092361]),
    (SPARSE, "fixed", jp.Screen, 0.6, (4, 2.3), [1.275246, 0.0313], [1.409792, 0.363227]),
    (SPARSE, "fixed", jp.Lasso, -0.4, (3.6, -1), [0.615258], [1.147125]),
    (SPARSE, "random", jp.Screen, 0.6, (3.2, 1.5), [1.850217], [1.323058]),
    (SPARSE, "random", jp.Screen, 0.6, (4, 2.3), [3.007478, 0.064093], [1.131348, 0.394406]),
    (SPARSE, "random", jp.Lasso, -0.4, (3.6, -1), [2.533207], [1.233841]),
    (UNIT, "fixed", jp.Screen, 0.6, (3.2, 1.5), [1.29058], [0.838526]),
    (UNIT, "fixed", jp.Screen, 0.6, (4, 2.3), [1.405247, 0.005388], [0.7745, 0.79966]),
    (UNIT, "fixed", jp.Lasso, -0.4, (3.6, -1), [1.055091], [0.936903]),
    (UNIT, "random", jp.Screen, 0.6, (3.2, 1.5), [1.689011], [0.741249]),
    (UNIT, "random", jp.Screen, 0.6, (4, 2.3), [1.818681, 0.604396], [0.741249, 0.741249]),
    (UNIT, "random", jp.Lasso, -0.4, (3.6, -1), [1.829167], [0.721688]),
]


def with_gram(gram):
    """A square design with this Gram matrix."""
    return np.linalg.cholesky(gram).T


def fit_pair(rho, scores, rule, prior, kind, **options):
    X = with_gram([[1, rho], [rho, 1]])
    y = np.linalg.solve(X.T, scores)
    return jp.regression(X, y, rule, prior, kind=kind, sigma=1, fit_intercept=False, **options)


def autoregressive(size, correlation):
    return correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def _truncated_normal(rng, lower, upper):
    flip = upper < -lower
    near, far = log_ndtr(-np.where(flip, -upper, lower)), log_ndtr(-np.where(flip, -lower, upper))
    uniform = rng.uniform(size=near.shape)
    return np.where(flip, 1, -1) * ndtri_exp(near + np.log(uniform + (1 - uniform) * np.exp(far - near)))


def selected_scores(rng, gram, betas, rule, signs, sweeps=500):
    """`Xᵀy` for each row of `betas`, given that `rule` reports these signs, by a long Gibbs run."""
    contrasts, lower, upper = rule.event(gram, np.ones(len(gram)), signs)
    precision, means = np.linalg.inv(contrasts @ gram @ contrasts.T), betas @ gram @ contrasts.T
    u = np.tile(np.select([signs > 0, signs < 0], [upper, lower], (lower + upper) / 2), (len(betas), 1))
    for j in np.tile(np.arange(len(gram)), sweeps):
        spread = precision[j, j] ** -0.5
        centre = u[:, j] - (u - means) @ precision[j] * spread**2
        low, high = (lower[j] - centre) / spread, (upper[j] - centre) / spread
        if signs[j]:
            is_above = rng.logistic(size=len(u)) < log_ndtr(-high) - log_ndtr(low)
            low, high = np.where(is_above, high, -np.inf), np.where(is_above, np.inf, low)
        u[:, j] = centre + spread * _truncated_normal(rng, low, high)
        if isinstance(rule, jp.Screen):
            # Correlated statistics can change sign only together.
            start, stop = np.sort(rng.choice(len(gram) + 1, 2, replace=False))
            flipped = np.hstack([u[:, :start], -u[:, start:stop], u[:, stop:]])
            before, after = (np.sum((x - means) @ precision * (x - means), axis=1) / 2 for x in (u, flipped))
            u = np.where((rng.exponential(size=len(u)) > after - before)[:, None], flipped, u)
    return np.linalg.solve(contrasts, u.T).T


def coverage_hits(rng, gram, rule, signs, prior, kind, replicates, **options):
    """For each data set, whether each 95% interval, adjusted and naive, held its target.

    The fixed kind draws β and then data that select `signs`. The random kind draws both, until
    anything is selected.
    """
    X, shape = with_gram(gram), (replicates * (1 if kind == "fixed" else 20), len(gram))
    betas = rng.normal(size=shape) * rng.choice(prior.scales, shape, p=prior.weights)
    if kind == "fixed":
        scores = selected_scores(rng, gram, betas, rule, signs)
    else:
        scores = betas @ gram + rng.normal(size=shape) @ X
    hits = []
    for beta, y in zip(betas, np.linalg.solve(X.T, scores.T).T, strict=True):
        fit = jp.regression(
            X, y, rule, prior, kind=kind, sigma=1, fit_intercept=False, key=len(hits), **options
        )
        assert kind == "random" or fit.model.tolist() == np.flatnonzero(signs).tolist()
        if len(fit.model):
            target, (lower, upper) = np.linalg.pinv(X[:, fit.model]) @ X @ beta, fit.interval()
            naive = np.abs(fit.least_squares.estimate - target) <= 1.959964 * fit.least_squares.se
            hits.append(np.stack([(lower <= target) & (target <= upper), naive]))
        if len(hits) == replicates:
            break
    return hits

"""Regression problems with known answers, made without the library's sampler or simulator."""

import numpy as np
from scipy.optimize import linprog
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


# Coefficients on the z scale, for a number of columns.
TRUTHS = {
    "sparse": lambda rng, size: rng.permutation(
        np.r_[rng.choice([-1, 1], 5) * [2, 3, 4, 5, 6], np.zeros(size - 5)]
    ),
    "dense": lambda rng, size: rng.uniform(-1, 1, size) * (300 / size) ** 0.5,
    "null": lambda rng, size: np.zeros(size),
    "equal": lambda rng, size: rng.permutation(3.0 * (np.arange(size) < 5)),
    "heavy": lambda rng, size: rng.standard_cauchy(size) * 10 / size,
}


def simulate_regression(rng, rows, columns, truth):
    """X with correlations 0.5^|i−j|, the mean of y, and y."""
    X = rng.normal(size=(rows, columns)) @ with_gram(autoregressive(columns, 0.5))
    mean = X @ TRUTHS[truth](rng, columns) / rows**0.5
    return X, mean, mean + rng.normal(size=rows)


def submodel_target(X, mean, model):
    return np.linalg.pinv(X[:, model] - X[:, model].mean(0)) @ mean


def covered(fit, target):
    """Whether each 95% interval, adjusted and naive, holds its target."""
    table = fit.summary(posi=False)
    return np.stack(
        [(table[f"{x}_lower"] <= target) & (target <= table[f"{x}_upper"]) for x in ("post", "naive")]
    )


def coverage(hits):
    """The share of hits, and its standard error. Intervals from one data set are dependent."""
    held, counts = np.transpose([(np.sum(hit), np.size(hit)) for hit in hits])
    share = held.sum() / counts.sum()
    return share, np.linalg.norm(held - share * counts) / counts.sum()


def describe_coverage(hits):
    (adjusted, error), (naive, _) = (coverage([hit[row] for hit in hits]) for row in (0, 1))
    counts = f"{sum(hit.shape[1] for hit in hits)} intervals from {len(hits)} data sets"
    return f"{adjusted:.1%} ± {error:.1%} (naive {naive:.1%}), {counts}"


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


def scores_in_cone(rng, gram, betas, rule, signs, sweeps=1000):
    """The same for stepwise selection, by Gibbs steps along random directions of the whitened scores."""
    contrasts, faces = rule.event(gram, np.ones(len(gram)), signs)
    root = np.linalg.cholesky(gram)
    walls, means = faces @ contrasts @ root, betas @ root
    inside = linprog(np.zeros(len(gram)), -walls, -np.ones(len(walls)), bounds=(None, None)).x
    y = np.tile(inside, (len(betas), 1))
    for _ in range(sweeps):
        for direction in np.linalg.qr(rng.normal(size=gram.shape))[0]:
            slope, centre = walls @ direction, (means - y) @ direction
            ends = -y @ walls.T / slope
            low, high = ends.max(1, where=slope > 0, initial=-99), ends.min(1, where=slope < 0, initial=99)
            y += np.outer(centre + _truncated_normal(rng, low - centre, high - centre), direction)
    return y @ root.T


def coverage_hits(rng, gram, rule, signs, prior, kind, replicates, **options):
    """For each data set, whether each 95% interval, adjusted and naive, held its target.

    The fixed kind draws β and then data that select `signs`. The random kind draws both, until
    anything is selected.
    """
    X, shape = with_gram(gram), (replicates * (1 if kind == "fixed" else 20), len(gram))
    betas = rng.normal(size=shape) * rng.choice(prior.scales, shape, p=prior.weights)
    if kind == "fixed":
        sampler = scores_in_cone if isinstance(rule, jp.Stepwise) else selected_scores
        scores = sampler(rng, gram, betas, rule, signs)
    else:
        scores = betas @ gram + rng.normal(size=shape) @ X
    hits = []
    for beta, y in zip(betas, np.linalg.solve(X.T, scores.T).T, strict=True):
        fit = jp.regression(
            X, y, rule, prior, kind=kind, sigma=1, fit_intercept=False, key=len(hits), **options
        )
        assert kind == "random" or fit.model.tolist() == np.flatnonzero(signs).tolist()
        if len(fit.model):
            hits.append(covered(fit, np.linalg.pinv(X[:, fit.model]) @ X @ beta))
        if len(hits) == replicates:
            break
    return hits

"""The mixture weights that maximise a penalised, and perhaps truncated, likelihood."""

import numpy as np

from jaxposi.numerics.precision import Array

_TOLERANCE = 1e-10
_MOST_STEPS = 200


def best_weights(count: Array, density: Array, probability: Array, pseudo_rows: float) -> Array:
    """Maximises `Σ count log(density @ w / probability @ w) + pseudo_rows × mean(log w)` on the simplex.

    The matrices have a row per cell and a column per component, and each row may be scaled at will.
    The penalty is also a barrier, so this is an interior-point method. It starts with a penalty as
    heavy as the data, and follows the maximum as the penalty shrinks. That picks a definite maximum
    where truncation has made the likelihood lose its concavity.

    Raises:
        RuntimeError: If the iteration does not converge.
    """
    components = density.shape[1]
    # The penalty has the form of more rows: one wholly from each component, always selected.
    density = np.vstack([density, np.eye(components)])
    probability = np.vstack([probability, np.ones((components, components))])
    weights = np.full(components, 1 / components)
    penalty = max(count.sum(), pseudo_rows)
    while True:
        penalty = max(penalty / 10, pseudo_rows)
        counts = np.append(count, np.full(components, penalty / components))
        tolerance = _TOLERANCE if penalty == pseudo_rows else penalty / components
        weights = _newton(weights, counts, density, probability, tolerance)
        if penalty == pseudo_rows:
            return weights


def _newton(weights: Array, count: Array, density: Array, probability: Array, tolerance: float) -> Array:
    """Steps, relative to the weights, until the next promises a gain below `tolerance`."""
    root = np.sqrt(count)
    for _ in range(_MOST_STEPS):
        # Each component's share of a row, after and before seeing it, scaled for the products below.
        after, before = (m * weights * (root / (m @ weights))[:, None] for m in (density, probability))
        expected = root @ before
        gradient = root @ after - expected
        # The last term fixes the weights' sum, on which the objective does not depend.
        curvature = after.T @ after - before.T @ before + np.outer(expected, expected) / count.sum()
        scale = 1 / np.sqrt(np.einsum("ij,ij->j", after, after))
        values, vectors = np.linalg.eigh(curvature * np.outer(scale, scale))
        step = scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(abs(values), 1e-14)))
        promised = gradient @ step
        # The second bound is what rounding leaves of the gradient on a very large table.
        if promised <= max(tolerance, 1e-15 * count.sum()):
            return weights
        rises, falls = after @ step / root, before @ step / root
        length = min(1.0, 0.99 / max(-step.min(), 1e-300))
        while count @ (np.log1p(length * rises) - np.log1p(length * falls)) < 0.01 * length * promised:
            length /= 2
        weights = weights * (1 + length * step)
        weights /= weights.sum()
    raise RuntimeError("the fit of the prior did not converge")

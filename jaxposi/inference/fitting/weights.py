"""The mixture weights that maximise a penalised, and perhaps truncated, likelihood."""

import numpy as np

from jaxposi.numerics.precision import Array

_TOLERANCE = 1e-10
_MOST_STEPS = 200


def best_weights(count: Array, density: Array, probability: Array, pseudo_rows: float) -> Array:
    """Maximises `Σ count log(w @ density / w @ probability) + pseudo_rows × mean(log w)` on the simplex.

    The matrices have a row per component and a column per cell, and each column may be scaled at will.
    The penalty is also a barrier, so this is an interior-point method. It starts with a penalty as
    heavy as the data, and follows the maximum as the penalty shrinks. That picks a definite maximum
    where truncation has made the likelihood lose its concavity.

    Raises:
        RuntimeError: If the iteration does not converge.
    """
    components = len(density)
    # The penalty has the form of more rows: one wholly from each component, always selected.
    density = np.hstack([density, np.eye(components)])
    probability = np.hstack([probability, np.ones((components, components))])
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
    root, total = np.sqrt(count), count.sum()
    after, before = np.empty_like(density), np.empty_like(density)
    for _ in range(_MOST_STEPS):
        # Times its weight, these give a component's share of a row after and before seeing it.
        np.multiply(density, root / (weights @ density), out=after)
        np.multiply(probability, root / (weights @ probability), out=before)
        expected, pairs = weights * (before @ root), np.outer(weights, weights)
        gradient, overlap = weights * (after @ root) - expected, pairs * (after @ after.T)
        # The last term fixes the weights' sum, on which the objective does not depend.
        curvature = overlap - pairs * (before @ before.T) + np.outer(expected, expected) / total
        scale = overlap.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(curvature * np.outer(scale, scale))
        step = scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(abs(values), 1e-14)))
        promised = gradient @ step
        # The second bound is what rounding leaves of the gradient on a very large table.
        if promised <= max(tolerance, 1e-15 * total):
            return weights
        rises, falls = (weights * step) @ after / root, (weights * step) @ before / root
        length = min(1.0, 0.99 / max(-step.min(), 1e-300))
        while count @ (np.log1p(length * rises) - np.log1p(length * falls)) < 0.01 * length * promised:
            length /= 2
        weights = weights * (1 + length * step)
        weights /= weights.sum()
    raise RuntimeError("the fit of the prior did not converge")

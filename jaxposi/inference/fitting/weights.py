"""The mixture weights that maximise a penalised, and perhaps truncated, likelihood."""

import numpy as np
from scipy.linalg.lapack import dposv

from jaxposi.arrays import Floats

_MOST_STEPS = 300


def best_weights(
    count: Floats,
    density: Floats,
    probability: Floats | None,
    pseudo_rows: Floats,
    tolerance: float,
    start: Floats | None = None,
) -> Floats:
    """Maximises `Σ count log(w @ density / w @ probability) + pseudo_rows @ log w` on the simplex.

    The matrices have a row per component and a column per cell, and each column may be scaled at will.
    `probability` is None for a complete table. The penalty is also a barrier, so this is an
    interior-point method. Without a `start` it begins with a penalty as heavy as the data, and follows
    the maximum as the penalty shrinks. That picks a definite maximum where truncation has made the
    likelihood lose its concavity.

    Raises:
        RuntimeError: If no step comes to promise a gain below `tolerance`.
    """
    if start is None:
        components, extra = len(density), count.sum() / 10
        start = np.full(components, 1 / components)
        while extra > pseudo_rows.sum():
            start = _newton(start, count, density, probability, pseudo_rows + extra / components, extra / 10)
            extra /= 20
    return _newton(start, count, density, probability, pseudo_rows, tolerance)


def _newton(
    weights: Floats,
    count: Floats,
    density: Floats,
    probability: Floats | None,
    pseudo: Floats,
    tolerance: float,
) -> Floats:
    """Each step is relative to the weights: `w × (1 + step)`."""
    root, rows, pseudo_total = np.sqrt(count), count.sum(), pseudo.sum()
    total = rows + pseudo_total
    # The second bound is what rounding leaves of the gradient on a very large table.
    tolerance = max(tolerance, 1e-15 * total)
    for _ in range(_MOST_STEPS):
        # Times its weight, `after` gives a component's share of a row after seeing it, and `before` before.
        mixed = weights @ density
        after = density * (root / mixed)
        curvature, expected = after @ after.T, total * weights
        if probability is not None:
            selected = weights @ probability
            before = probability * (root / selected)
            mean = before @ root + pseudo_total
            # The last term fixes the weights' sum, on which the objective does not depend.
            curvature += np.outer(mean, mean / total) - before @ before.T - pseudo_total
            expected = weights * mean
        slope = weights * (after @ root) - expected
        gradient = slope + pseudo
        curvature *= np.outer(weights, weights)
        # At the maximum -slope equals pseudo. Using the larger takes a falling weight there in one step.
        curvature.flat[:: len(weights) + 1] += np.maximum(-slope, pseudo)
        step = _ascent(curvature, gradient)
        promised = gradient @ step
        if promised <= tolerance:
            return weights
        change = weights * step
        rises, drift = change @ density / mixed, change.sum()
        falls = drift if probability is None else change @ probability / selected
        length = min(1.0, 0.995 / max(-step.min(), 1e-300))
        while length > 1e-12:
            gain = count @ (np.log1p(length * rises) - np.log1p(length * falls))
            gain += pseudo @ np.log1p(length * step) - pseudo_total * np.log1p(length * drift)
            if gain >= 0.01 * length * promised:
                break
            length /= 2
        weights = weights + length * change
        weights /= weights.sum()
    raise RuntimeError("the fit of the prior did not converge")


def _ascent(curvature: Floats, gradient: Floats) -> Floats:
    """Newton's step, with any direction of the wrong curvature turned uphill."""
    _, step, is_indefinite = dposv(curvature, gradient)
    if not is_indefinite:
        return step
    scale = (abs(curvature.diagonal()) + 1e-9) ** -0.5
    values, vectors = np.linalg.eigh(curvature * np.outer(scale, scale))
    return scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(abs(values), 1e-14)))

"""The posterior under a mixture of normals, in NumPy, for callers that would only wait for a compiler."""

import numpy as np

from jaxposi.numerics.precision import Array


def mixture_posterior(
    z: Array, log_weights: Array, locs: Array, variances: Array
) -> tuple[Array, Array, Array]:
    """For z ~ N(t, 1): its log density less the normal's constant, and the mean and variance of t.

    The components of t's prior lie along the first axis.
    """
    terms = log_weights - ((z - locs) ** 2 / (1 + variances) + np.log1p(variances)) / 2
    top, kept = terms.max(0), variances / (1 + variances)
    masses, means = np.exp(terms - top), locs + kept * (z - locs)
    mass = masses.sum(0)
    mean = (masses * means).sum(0) / mass
    return top + np.log(mass), mean, (masses * (kept + (means - mean) ** 2)).sum(0) / mass

"""How far weighted Markov chains can be trusted. Draws have shape (iterations, chains, quantities).

These run in NumPy because the chains grow until they pass, and JAX would compile each new length.
"""

import numpy as np
from scipy.special import ndtri

from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree


class ConvergenceError(RuntimeError):
    """The sampler could not reach an answer that its own diagnostics support."""


class Diagnostics(Pytree):
    """The quality of a sampled posterior. The first three have an entry per selected column.

    Attributes:
        ess: The effective sample size of the mean, after weighting.
        r_hat: The rank-normalised R-hat over half chains (Vehtari and others 2021).
        mcse: The Monte Carlo standard error of the mean, the simulator's noise included.
        simulator_error: The root mean square relative error of the simulated selection probability.
            It is 0 for the random kind, which needs none.
        draws: The number of draws kept.
    """

    ess: Array
    r_hat: Array
    mcse: Array
    simulator_error: Array
    draws: Array


def _halves(draws: np.ndarray) -> np.ndarray:
    half = len(draws) // 2
    return np.concatenate([draws[:half], draws[-half:]], axis=1)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """Within the chains, and in all."""
    return chains.var(0, ddof=1).mean(), chains.var(0).mean() + chains.mean(0).var(ddof=1)


def _r_hat(draws: np.ndarray) -> float:
    def of_ranks(values: np.ndarray) -> float:
        _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        scores = ndtri((np.cumsum(counts) - counts / 2) / values.size)[index].reshape(values.shape)
        within, total = _variances(scores)
        return 1.0 if len(counts) == 1 else (total / max(within, 1e-300)) ** 0.5

    chains = _halves(draws)
    return max(of_ranks(chains), of_ranks(np.abs(chains - np.median(chains))))


def _variance_of_mean(draws: np.ndarray) -> float:
    """By Geyer's initial monotone sequence."""
    chains = _halves(draws)
    length, (within, total) = len(chains), _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(0), 2 * length, axis=0)) ** 2
    covariance = total - within + np.fft.irfft(power.mean(1))[: length - length % 2] / length
    pairs = np.minimum.accumulate(np.maximum(covariance.reshape(-1, 2).sum(1), 0))
    # Claim no more than independent draws would give: the tails gain nothing from antithetic chains.
    return max(2 * pairs.sum() - total, total) / chains.size


def diagnose(draws: np.ndarray, weights: np.ndarray, simulator_error: float) -> Diagnostics:
    weights = weights / weights.mean()
    rows = []
    for values in np.moveaxis(draws, -1, 0):
        if np.ptp(values) <= 1e-12 * np.abs(values).max():  # a point mass
            rows.append((values.size, 1.0, 0.0))
            continue
        deviation = values - np.mean(weights * values)
        error = _variance_of_mean(weights * deviation)
        plain = _variance_of_mean(values) / values.var() * np.mean(weights**2)
        # A few huge weights shrink the deviations that they dominate, so count the weights too.
        ess = min(np.mean(weights * deviation**2) / error, 2 / plain)
        rows.append((ess, _r_hat(values), error**0.5))
    sizes, r_hats, errors = np.transpose(rows)
    return Diagnostics(sizes, r_hats, errors, simulator_error, weights.size)

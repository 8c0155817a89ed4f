"""How far weighted Markov chains can be trusted. Draws have shape (iterations, chains, quantities).

R-hat and the effective size are BlackJAX's. The chains grow until they pass, and each new length would
be compiled anew, so they are first thinned or summed in batches to one of two lengths.
"""

import numpy as np

from jaxposi.inference.regression.mcmc.compilation import quick_jit
from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree

SHORTEST_RUN = 64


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


@quick_jit
def _rank_r_hat(chains: Array) -> Array:
    from blackjax.diagnostics import rhat

    return rhat(chains, chain_axis=1, sample_axis=0)


@quick_jit
def _effective_size(chains: Array) -> Array:
    from blackjax.diagnostics import effective_sample_size

    return effective_sample_size(chains, chain_axis=1, sample_axis=0)


def _batch_starts(draws: np.ndarray) -> np.ndarray:
    count = SHORTEST_RUN * min(len(draws) // SHORTEST_RUN, 2)
    return np.arange(count) * len(draws) // count


def _r_hat(draws: np.ndarray) -> float:
    # It is NaN if every thinned draw fell on one point mass.
    return float(np.nan_to_num(float(_rank_r_hat(draws[_batch_starts(draws)])), nan=1))


def _variance_of_mean(draws: np.ndarray) -> float:
    sums = np.add.reduceat(draws - draws.mean(), _batch_starts(draws))
    variance = sums.var() / max(float(_effective_size(sums)), 1) * (sums.size / draws.size) ** 2
    # Negative autocorrelation helps the mean but not the quantiles, so it earns no credit.
    return max(variance, draws.var() / draws.size)


def chain_diagnostics(draws: np.ndarray, weights: np.ndarray, simulator_error: float) -> Diagnostics:
    weights = weights / weights.mean()
    rows = []
    for values in np.moveaxis(draws, -1, 0):
        if np.ptp(values) <= 1e-12 * np.abs(values).max():  # a point mass
            rows.append((values.size, 1.0, 0.0))
            continue
        deviation = values - np.mean(weights * values)
        error = _variance_of_mean(weights * deviation)
        plain = _variance_of_mean(values) / values.var() * np.mean(weights**2)
        # A few huge weights pull the mean to themselves and hide its error, so their spread caps the size.
        ess = min(np.mean(weights * deviation**2) / error, 2 / plain)
        rows.append((ess, _r_hat(values), error**0.5))
    sizes, r_hats, errors = np.transpose(rows)
    return Diagnostics(sizes, r_hats, errors, simulator_error, weights.size)

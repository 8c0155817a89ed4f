"""Normal priors for blocks of coefficients, each with the variance that the data support."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxposi.arrays import Floats

BLOCK_COST = 3.5
"""What a block must add to the log evidence to be kept. A useless one does so about once in 250."""

_ROUNDS = 15


def block_precisions(information: Floats, linear: Floats, blocks: Floats) -> Floats:
    """For the log likelihood `linear @ x - x @ information @ x / 2`, each coefficient's prior precision.

    `blocks` numbers the block of each coefficient, with -1 for those under a flat prior. A block that
    does not repay its cost gets an infinite precision, which sets it to zero.
    """
    precision = np.where(blocks < 0, 1e-9 * information.diagonal() + 1e-12, 1.0)
    while True:
        kept = np.flatnonzero(precision < np.inf)
        members = [blocks[kept] == block for block in np.unique(blocks[kept]) if block >= 0]
        if not members:
            return precision
        # MacKay's fixed point: a block's variance is its sum of squares over its effective number.
        for _ in range(_ROUNDS):
            covariance = inverse(information[np.ix_(kept, kept)] + np.diag(precision[kept]))
            mean = covariance @ linear[kept]
            effective = 1 - precision[kept] * covariance.diagonal()
            for own in members:
                precision[kept[own]] = np.clip(
                    effective[own].sum() / (mean[own] @ mean[own] + 1e-300), 1e-12, 1e9
                )
        covariance = inverse(information[np.ix_(kept, kept)] + np.diag(precision[kept]))
        mean = covariance @ linear[kept]
        # The evidence for a block is its prior density at zero over its posterior density there.
        gains = []
        for own in members:
            posterior = covariance[np.ix_(own, own)]
            volume = np.linalg.slogdet(posterior * precision[kept[own]])[1]
            gains.append((mean[own] @ np.linalg.solve(posterior, mean[own]) + volume) / 2)
        if min(gains) >= BLOCK_COST:
            return precision
        for own, gain in zip(members, gains, strict=True):
            # Blocks that can stand in for each other leave one at a time.
            if gain == min(gains) or precision[kept[own]][0] >= 1e9:
                precision[kept[own]] = np.inf


def inverse(matrix: Floats) -> Floats:
    return cho_solve(cho_factor(matrix, check_finite=False), np.eye(len(matrix)), check_finite=False)

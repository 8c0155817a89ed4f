"""The posterior under a fitted prior, from the conjugate formulas. It spares a compilation for each size."""

import numpy as np
from scipy.special import ndtr, softmax

import jaxposi as jp


class Conjugate:
    """Each array has a line for each component. `for_errors` takes the weights of the error rates."""

    def __init__(self, prior, b, se, for_errors=False):
        shift, stretch = 0.0, 1.0
        if isinstance(prior, jp.Affine):
            shift, stretch, prior = prior.loc, prior.scale, prior.prior
        b, se = np.broadcast_arrays(b, se)
        unit = se if prior.units == "z" else np.ones_like(se)
        weights = prior.error_weights if for_errors and prior.error_weights is not None else prior.weights
        powers = 0 if prior.se_powers is None else prior.se_powers[:, None]
        loc = shift + stretch * prior.locs[:, None] * unit
        variance = (stretch * prior.scales[:, None] * unit * se**powers) ** 2
        total = variance + se**2
        self.shares = softmax(
            np.log(weights + 1e-300)[:, None] - (np.log(total) + (b - loc) ** 2 / total) / 2, axis=0
        )
        self.means, self.sds = loc + variance / total * (b - loc), se * np.sqrt(variance / total)
        self.is_null = (variance == 0) & (abs(loc) <= (prior.null_radius or 0))

    def mean(self):
        return (self.shares * self.means).sum(0)

    def _below(self, x, tie):
        spread = ndtr((x - self.means) / np.where(self.sds > 0, self.sds, 1))
        return self.shares * np.where(self.sds > 0, spread, (x > self.means) + tie * (x == self.means))

    def covers(self, truth):
        """Whether the 95% interval holds it."""
        return (self._below(truth, 1).sum(0) >= 0.025) & (self._below(truth, 0).sum(0) <= 0.975)

    def error_rates(self):
        """lfdr, lfsr and the likelier sign."""
        null, negative = (self.shares * self.is_null).sum(0), (self._below(0, 0) * ~self.is_null).sum(0)
        positive = 1 - null - negative
        return null, null + np.minimum(negative, positive), np.sign(positive - negative)


def errors_in_lists(prior, b, se, truth, rate=0.05):
    """The false discoveries in the longest list with a mean lfdr of `rate`, and its length; then by lfsr."""
    lfdr, lfsr, sign = Conjugate(prior, b, se, for_errors=True).error_rates()
    counts = []
    for local, is_wrong in (lfdr, truth == 0), (lfsr, np.sign(truth) != sign):
        order = np.argsort(local)
        listed = order[local[order].cumsum() <= rate * np.arange(1, len(b) + 1)]
        counts += [is_wrong[listed].sum(), len(listed)]
    return np.array(counts)

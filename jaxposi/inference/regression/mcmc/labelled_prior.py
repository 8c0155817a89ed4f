"""A prior with a label on each coefficient, which says which normal component it belongs to.

Labels let the sampler jump between modes and point masses, and scale its steps to each. A normal
mixture labels itself. Any other prior borrows the labels of a mixture that roughly covers it, and
keeps its own density exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.regression.mcmc.compilation import quick_jit
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Pieces, Prior
from jaxposi.numerics.normal import LOG_SQRT_2PI
from jaxposi.numerics.precision import Array

# The covering mixture of one piece of a prior: its scales, as multiples of the piece's, and its weights.
_COVER = np.array([[0.4, 1.5, 6.0, 40.0, 1e4], [0.3, 0.5, 0.15, 0.04, 0.01]])
_FLAT_SCALE = 1e8  # of the one normal that covers a flat prior


def log_normal(x: Array, mean: Array, variance: Array) -> Array:
    return -((x - mean) ** 2) / (2 * variance) - jnp.log(variance) / 2 - LOG_SQRT_2PI


class LabelledPrior(NamedTuple):
    log_weights: Array
    locs: Array
    scales: Array
    exact: Prior | None  # None if the mixture is the prior

    def _log_components(self, value: Array) -> Array:
        variance = jnp.where(self.scales > 0, self.scales, 1) ** 2
        return self.log_weights + jnp.where(
            self.scales > 0, log_normal(value[..., None], self.locs, variance), -jnp.inf
        )

    def log_excess(self, value: Array, label: Array) -> Array:
        """The log of the prior over the mixture. They have the same point masses."""
        if self.exact is None:
            return jnp.zeros_like(value)
        excess = self.exact.logpdf(value) - jax.nn.logsumexp(self._log_components(value), axis=-1)
        return jnp.where(self.scales[label] > 0, excess, 0)

    def log_density(self, beta: Array, label: Array, unit: Array) -> Array:
        """The joint log density of labels and coefficients, for a prior on `beta / unit`."""
        scale = self.scales[label]
        spread = log_normal(beta, self.locs[label] * unit, (jnp.where(scale > 0, scale, 1) * unit) ** 2)
        return self.log_weights[label] + jnp.where(scale > 0, spread, 0) + self.log_excess(beta / unit, label)

    def place(self, beta: Array, label: Array, unit: Array) -> Array:
        """`beta`, with the coefficients of point masses exactly on them."""
        return jnp.where(self.scales[label] > 0, beta, self.locs[label] * unit)

    def log_evidence(self, centre: Array, variance: Array, unit: Array) -> Array:
        """Each component's weight times the density it gives to an estimate with this variance."""
        return self.log_weights + log_normal(centre, self.locs * unit, (self.scales * unit) ** 2 + variance)

    def conditional_draw(
        self, label: Array, centre: Array, variance: Array, unit: Array, normal: Array
    ) -> Array:
        loc, prior_variance = self.locs[label] * unit, (self.scales[label] * unit) ** 2
        shrinkage = prior_variance / (prior_variance + variance)
        return loc + shrinkage * (centre - loc) + jnp.sqrt(shrinkage * variance) * normal


def host_pieces(prior: Prior) -> Pieces:
    """The prior's pieces as NumPy arrays. One compiled call is quicker than compiling each operation."""
    return jax.device_get(_pieces(prior, np.zeros(())))


_pieces = quick_jit(lambda prior, like: prior.pieces(like))


def with_labels(prior: Prior) -> LabelledPrior:
    if not prior.is_proper:
        return LabelledPrior(np.zeros(1), np.zeros(1), np.full(1, _FLAT_SCALE), prior)
    pieces = host_pieces(prior)
    held = pieces.weight > 0
    if isinstance(prior, NormalMixture):
        return LabelledPrior(np.log(pieces.weight[held]), pieces.loc[held], pieces.scale[held], None)

    # The components are centred on each piece's ends, where its kinks and narrow peaks are.
    components: dict[tuple[float, float], float] = {}
    for weight, loc, scale, *ends in np.column_stack(pieces[:5])[held]:
        for end in ends:
            for multiple, share in _COVER.T:
                component = (loc + scale * end if np.isfinite(end) else loc, scale * multiple)
                components[component] = components.get(component, 0.0) + weight * share / 2
    locs, scales = np.transpose(list(components))
    return LabelledPrior(np.log(list(components.values())), locs, scales, prior)

"""A prior that is shifted and stretched, perhaps differently for each row."""

import numpy as np

from jaxposi.model.priors import Pieces, Placement, Prior, check_prior, is_finite
from jaxposi.numerics.arguments import as_array, broadcast_shape, is_known_true
from jaxposi.numerics.precision import Array, array_module


class Affine(Prior):
    """The law of `loc + scale * β`, where the effect β follows `prior`.

    `loc`, risks and costs are in the units of the effect, whatever those of `prior`.

    Args:
        prior: Any prior.
        loc: The shift. It broadcasts against the rows, so each may have its own.
        scale: The positive stretch, which broadcasts too. A NaN among many gives NaN in that row.
    """

    prior: Prior
    loc: Array = 0.0
    scale: Array = 1.0

    def _convert(self) -> None:
        check_prior(self.prior, "fixed")  # the kind that every prior suits
        if self.units != "effect":
            raise ValueError("units belongs to the prior inside an Affine, not to the Affine itself")
        loc, scale = as_array(self.loc, "loc") * 1.0, as_array(self.scale, "scale") * 1.0
        broadcast_shape(loc=loc, scale=scale, prior=self.prior.row_parameters())
        if is_known_true((abs(loc) == np.inf) | (loc != loc) & (loc.ndim == 0)):
            raise ValueError("loc must be finite")
        if is_known_true((scale <= 0) | (scale == np.inf) | (scale != scale) & (scale.ndim == 0)):
            raise ValueError("scale must be finite and positive")
        if isinstance(self.prior, Affine):
            loc, scale = loc + scale * self.prior.loc, scale * self.prior.scale
        self._set(prior=self.prior.family, loc=loc, scale=scale)

    @property
    def family(self) -> Prior:
        return self.prior

    def with_family(self, family: Prior) -> Prior:
        return self._replace(prior=family)

    def row_parameters(self) -> tuple[Array, ...]:
        return self.loc, self.scale

    def with_row_parameters(self, *parameters: Array) -> Prior:
        return self._replace(loc=parameters[0], scale=parameters[1])

    def is_valid(self) -> Array:
        return self.prior.is_valid() & is_finite(self.loc) & is_finite(self.scale) & (self.scale > 0)

    def for_error_rates(self) -> Prior:
        inner = self.prior.for_error_rates()
        return self if inner is self.prior else self._replace(prior=inner)

    def without_draws(self) -> Prior:
        return self._replace(prior=self.prior.without_draws())

    def placement(self, se: Array) -> Placement:
        xp = array_module((self, se))
        loc, scale = (xp.broadcast_to(xp.asarray(x, se.dtype), se.shape) for x in (self.loc, self.scale))
        return self.prior.placement(se)._replace(
            loc=loc / se if self.prior.units == "z" else loc, scale=scale
        )

    def pieces(self, like: Array) -> Pieces:
        return self.prior.pieces(like)

    def piece_count(self) -> int:
        return self.prior.piece_count()

    def log_shape(self, x: Array) -> Array:
        return self.prior.log_shape(x)

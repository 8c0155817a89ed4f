"""A mixture of normal or Laplace laws at one standard error, and its posterior under the random kind."""

from typing import NamedTuple

import numpy as np

from jaxposi.model.families import LaplaceMixture
from jaxposi.model.priors import Prior
from jaxposi.numerics import normal
from jaxposi.numerics.conjugate import conjugate_parts
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, product

# Past this many standard deviations into a normal's tail, the moments of the tail come from Laplace's
# continued fraction. Its depth then gives 1e-15, or 1e-6 in float32, and the plain formula no less.
_FRACTION_FROM, _FRACTION_DEPTH = (10.0, 2.5), 16


def largest_exponent(like: Array) -> float:
    """`exp` of this can still be multiplied by a second moment, and `exp` of minus this by a weight."""
    return by_precision(like, 300.0, 66.0)


class Posteriors(NamedTuple):
    """The posterior of t at each of a vector of z. Densities are multiples of `exp(log_unit)`."""

    log_unit: Array
    densities: Array  # of z, under each set of weights
    mean: Array
    var: Array
    wrong_sign: Array  # the density of z jointly with a false sign, under the weights for error rates


class Mixture(NamedTuple):
    """The law of t = β / se. Each field is a column with an entry for each piece."""

    weights: Array  # two rows instead: the prior's own, and those under which errors are counted
    loc: Array
    scale: Array
    is_null: Array
    side: Array  # 1 or -1 for the halves of a Laplace law; None for normal laws

    @classmethod
    def of(cls, prior: Prior, se: Array) -> "Mixture":
        pieces, cautious = prior.pieces_at(se), prior.for_error_rates()
        counted = pieces.weight if cautious is prior else cautious.pieces(se).weight
        return cls(
            array_module(counted).stack([pieces.weight, counted]),
            pieces.loc[:, None],
            pieces.scale[:, None],
            prior.null_pieces(se)[:, None],
            -pieces.slope[:, None] if isinstance(prior.family, LaplaceMixture) else None,
        )

    @property
    def spread(self) -> Array:
        """The standard deviation of the normal part of each piece's z."""
        return (1 + self.scale**2) ** 0.5 if self.side is None else 1 + 0 * self.scale

    @property
    def decay(self) -> Array:
        """The scale of its exponential part."""
        return 0 * self.scale if self.side is None else self.scale

    def reach(self, sds: Array) -> Array:
        """How far from its centre each piece's z is as rare as a normal number at this many sds."""
        return sds * self.spread + sds * sds / 2 * self.decay

    def moments(self) -> tuple[Array, Array]:
        """Each piece's mean and variance."""
        return self.loc if self.side is None else self.loc + self.side * self.scale, self.scale**2

    def shapes(self, t: Array, is_point: Array) -> Array:
        """Each piece's density at t, or 0 for those taken as points."""
        xp = array_module(t)
        inverse = xp.where(is_point, 0, 1 / xp.where(is_point, 1, self.scale))
        x = (t[None] - self.loc) * inverse
        if self.side is None:
            return xp.exp(-x * x / 2 - normal.LOG_SQRT_2PI) * inverse
        return xp.where(self.side * x > 0, xp.exp(-abs(x)) * inverse, 0)

    def posteriors(self, z: Array, with_signs: bool) -> Posteriors:
        xp, most = array_module(z), largest_exponent(z)
        of_pieces = _normal_pieces if self.side is None else _laplace_pieces
        exponent, factor, means, variances, wrong = of_pieces(self, z[None], with_signs)
        heaviest = frozen(self.weights.max(0))[:, None]
        log_unit = (frozen(exponent) + xp.where(heaviest > 0, xp.log(heaviest), -1e30)).max(0)
        shares = xp.exp(xp.minimum(xp.maximum(exponent - log_unit[None], -most), most)) * factor
        densities, own = product(self.weights, shares), self.weights[0]
        inverse = 1 / xp.maximum(densities[0], np.exp(-most / 2).item())
        mean = product(own, shares * means) * inverse
        var = product(own, shares * (variances + (means - mean[None]) ** 2)) * inverse
        wrong = product(self.weights[1], shares * xp.where(self.is_null, 1, wrong)) if with_signs else None
        return Posteriors(log_unit - normal.LOG_SQRT_2PI, densities, mean, var, wrong)


def _normal_pieces(mixture: Mixture, z: Array, with_signs: bool) -> tuple[Array, ...]:
    """For each piece: √2π times the density of z, in two parts; t's mean and variance; Pr(false sign)."""
    xp, wrong = array_module(z), None
    exponent, factor, means, variances = conjugate_parts(z, 1.0, mixture.loc, mixture.scale)
    if with_signs:
        outward, is_point = xp.where(z < 0, -means, means), mixture.scale == 0
        wrong = normal.tail(outward * (mixture.spread / xp.where(is_point, 1, mixture.scale)))
        wrong = xp.where(is_point, (outward <= 0).astype(z.dtype), wrong)
    return exponent, factor, means, variances, wrong


def _laplace_pieces(mixture: Mixture, z: Array, with_signs: bool) -> tuple[Array, ...]:
    """The same. Given z, the distance x from a piece's centre is N(-cut, 1), cut off below zero."""
    xp, side, loc = array_module(z), mixture.side, mixture.loc
    rate, residual = 1 / xp.maximum(mixture.scale, 1e-9), side * (z - loc)
    cut = rate - residual
    exponent = xp.where(cut > 0, residual * residual / -2, rate * (rate / 2 - residual))
    factor = normal.tail_parts(cut)[1] * np.exp(normal.LOG_SQRT_2PI).item()

    is_deep = cut > by_precision(z, *_FRACTION_FROM)
    deep, shallow, rest = xp.where(is_deep, cut, 10), xp.where(is_deep, 0, cut), 0
    for term in range(_FRACTION_DEPTH, 1, -1):
        rest = term / (deep + rest)
    hazard = xp.exp(xp.minimum(shallow, 0) ** 2 / -2) / factor
    x = xp.where(is_deep, 1 / (deep + rest), hazard - shallow)
    variances, wrong = xp.where(is_deep, x * (rest - x), 1 - hazard * x), None
    if with_signs:
        to_zero = xp.maximum(-side * loc, 0)
        before, after = xp.maximum(cut, 0), xp.maximum(cut + to_zero, 0)
        beyond = xp.exp(xp.where(cut > 0, to_zero, after) * (before + after) / -2)
        beyond = beyond * normal.tail_parts(cut + to_zero)[1] / normal.tail_parts(cut)[1]
        wrong = xp.where((z < 0) == (side > 0), beyond, xp.where(to_zero > 0, 1 - beyond, 0))
    return exponent, factor * rate, loc + side * x, variances, wrong

"""The named families of priors."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxposi.model.priors import Pieces, Prior, is_finite, parameter, placement_requirements
from jaxposi.numerics.elementary import log
from jaxposi.numerics.normal import LOG_SQRT_2PI
from jaxposi.numerics.precision import Array, array_module, by_precision


class _Mixture(Prior):
    weights: Array
    scales: Array
    locs: Array = 0.0

    smoothness: ClassVar[str] = "quadratic"

    def _convert(self) -> None:
        weights, scales, locs = (
            parameter(getattr(self, name), name, 1) for name in ("weights", "scales", "locs")
        )
        if weights.size != scales.size or weights.size == 0:
            raise ValueError(
                f"weights and scales need an entry per component, but have {weights.size} and {scales.size}"
            )
        if locs.size not in (1, weights.size):
            raise ValueError(f"locs needs one entry or {weights.size}, but has {locs.size}")
        locs = array_module(locs).broadcast_to(locs, (weights.size,))
        self._set(weights=weights.reshape(-1), scales=scales.reshape(-1), locs=locs)

    def is_symmetric(self) -> Array:
        return (self.locs == 0).all()

    def _requirements(self) -> dict[str, Array]:
        return {
            "weights must be finite and not negative": is_finite(self.weights) & (self.weights >= 0),
            "weights must not all be zero": (self.weights != 0).any(),
            "scales must be finite and not negative": is_finite(self.scales) & (self.scales >= 0),
            "locs must be finite": is_finite(self.locs),
        }


class NormalMixture(_Mixture):
    """The prior `Σ weights[k] N(locs[k], scales[k]²)`.

    Args:
        weights: The components' weights. They need not sum to one.
        scales: Their standard deviations. A scale of 0 is a point mass.
        locs: Their means.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    def _pieces(self) -> Pieces:
        return Pieces(self.weights / self.weights.sum(), self.locs, self.scales, curvature=1.0)

    def piece_count(self) -> int:
        return len(self.weights)

    def log_shape(self, x: Array) -> Array:
        return -x * x / 2 - LOG_SQRT_2PI


class LaplaceMixture(_Mixture):
    """The prior `Σ weights[k] exp(-|β - locs[k]| / scales[k]) / (2 scales[k])`.

    Args:
        weights: The components' weights. They need not sum to one.
        scales: Their mean absolute deviations. A scale of 0 is a point mass.
        locs: Their centres.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    def _pieces(self) -> Pieces:
        halves = self.weights / (2 * self.weights.sum())
        weight, loc, scale = (jnp.repeat(field, 2) for field in (halves, self.locs, self.scales))
        lower, upper, slope = np.tile([[-np.inf, 0], [0, np.inf], [1, -1]], len(self.weights))
        return Pieces(weight, loc, scale, lower, upper, slope=slope)

    def piece_count(self) -> int:
        return 2 * len(self.weights)

    def log_shape(self, x: Array) -> Array:
        return -jnp.abs(x)


class StudentT(Prior):
    """Student's t prior. Its heavy tails leave large estimates almost unshrunk.

    Args:
        df: The degrees of freedom; 1 gives the Cauchy prior.
        scale: The scale.
        loc: The centre.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    df: Array
    scale: Array
    loc: Array = 0.0

    def _convert(self) -> None:
        self._set(**{name: parameter(getattr(self, name), name, 0) for name in ("df", "scale", "loc")})

    def _requirements(self) -> dict[str, Array]:
        return {
            "df must be finite and positive": is_finite(self.df) & (self.df > 0),
            **placement_requirements(self.loc, self.scale),
        }

    def is_symmetric(self) -> Array:
        return self.loc == 0

    def _pieces(self) -> Pieces:
        half = jnp.asarray(self.df) / 2
        # For large df the two log gammas cancel, so their difference comes from Stirling's series.
        inverse = 1 / jnp.maximum(half, 25)
        series = inverse * (-1 / 8 + inverse**2 * (1 / 192 - inverse**2 / 640))
        log_ratio = jnp.where(half > 25, series, gammaln(half + 0.5) - gammaln(half) - jnp.log(half) / 2)
        weight = jnp.exp(log_ratio) / math.sqrt(2 * math.pi)
        return Pieces(weight, self.loc, self.scale)

    def log_shape(self, x: Array) -> Array:
        df = jnp.asarray(self.df, x.dtype)
        # XLA's log1p takes several times as long as this, and would be most of a posterior's cost.
        y = x * x * (1 / df)
        is_small = y < by_precision(x, 1e-4, 0.02)
        small = jnp.where(is_small, y, 0)
        return (
            -(df + 1) / 2 * jnp.where(is_small, small * (1 - small * (1 / 2 - small * (1 / 3))), log(1 + y))
        )


class Flat(Prior):
    """The improper uniform prior. It belongs to the fixed kind."""

    smoothness: ClassVar[str] = "quadratic"
    is_proper: ClassVar[bool] = False

    def _pieces(self) -> Pieces:
        return Pieces(1.0, 0.0, 1.0)

    def is_symmetric(self) -> Array:
        return True

    def log_shape(self, x: Array) -> Array:
        return jnp.zeros_like(x)

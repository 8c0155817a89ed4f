"""The named families of priors."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxposi.model.priors import Pieces, Prior, is_finite, parameter, placement_requirements
from jaxposi.numerics.elementary import log
from jaxposi.numerics.normal import LOG_SQRT_2PI
from jaxposi.numerics.precision import Array, array_module, by_precision, uses_jax
from jaxposi.numerics.pytree import static


def _weight_requirements(weights: Array, name: str) -> dict[str, Array]:
    return {
        f"{name} must be finite and not negative": is_finite(weights) & (weights >= 0),
        f"{name} must not all be zero": (weights != 0).any(),
    }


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
            **_weight_requirements(self.weights, "weights"),
            "scales must be finite and not negative": is_finite(self.scales) & (self.scales >= 0),
            "locs must be finite": is_finite(self.locs),
        }


class Draws(NamedTuple):
    """Other mixtures that the data might as well have given. Each field has a line for each of them."""

    weights: Array
    scales: Array
    locs: Array
    se_powers: Array = None

    def __repr__(self) -> str:
        return f"<{len(self.weights)} draws>" if np.ndim(self.weights) else "<draws>"


class NormalMixture(_Mixture):
    """The prior `Σ weights[k] N(locs[k], scales[k]²)`.

    Args:
        weights: The components' weights. They need not sum to one.
        scales: Their standard deviations. A scale of 0 is a point mass.
        locs: Their means.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
        se_powers: One power, or one for each component, whose standard deviation is then
            `scales[k] * se ** se_powers[k]`. The means do not change with se. Not for `units="z"`.
        error_weights: Weights that replace `weights` in `lfsr`, `lfdr` and the false sign rate.
        null_radius: In those error rates, a point mass within this distance of zero counts as no effect.
        needs_se: Whether leaving out `se` is an error. With `se_powers` it always is.
        draws: A fit's own uncertainty, which `Posterior.total` includes.
    """

    se_powers: Array = dataclasses.field(default=None, kw_only=True)
    error_weights: Array = dataclasses.field(default=None, kw_only=True)
    null_radius: Array = dataclasses.field(default=None, kw_only=True)
    draws: Draws | None = dataclasses.field(default=None, kw_only=True)
    needs_se: bool = static(default=False, kw_only=True)

    def _convert(self) -> None:
        super()._convert()
        count = len(self.weights)
        if not isinstance(self.needs_se, bool | np.bool_):
            raise ValueError(f"needs_se must be True or False, not {self.needs_se!r}")
        self._set(needs_se=bool(self.needs_se))
        if self.se_powers is not None:
            if self.units == "z":
                raise ValueError("se_powers needs units='effect'; units='z' already scales with se")
            powers = parameter(self.se_powers, "se_powers", 1)
            if powers.size not in (1, count):
                raise ValueError(f"se_powers needs one entry or {count}, but has {powers.size}")
            self._set(se_powers=array_module(powers).broadcast_to(powers, (count,)))
        if self.error_weights is not None:
            self._set(error_weights=parameter(self.error_weights, "error_weights", 1).reshape(-1))
            if self.error_weights.size != count:
                raise ValueError(f"error_weights needs {count} entries, but has {self.error_weights.size}")
        if self.draws is not None:
            draws = Draws(*(None if lines is None else parameter(lines, "draws", 2) for lines in self.draws))
            shapes = {lines.shape for lines in draws if lines is not None}
            if shapes != {(len(draws.weights), count)} or (draws.se_powers is None) != (
                self.se_powers is None
            ):
                raise ValueError(f"draws needs a line of {count} numbers for each draw and each parameter")
            self._set(draws=draws)
        if self.null_radius is not None:
            self._set(null_radius=parameter(self.null_radius, "null_radius", 0))

    def _requirements(self) -> dict[str, Array]:
        requirements = super()._requirements()
        if self.se_powers is not None:
            requirements["se_powers must be finite"] = is_finite(self.se_powers)
        if self.error_weights is not None:
            requirements |= _weight_requirements(self.error_weights, "error_weights")
        if (radius := self.null_radius) is not None:
            requirements["null_radius must be finite and not negative"] = is_finite(radius) & (radius >= 0)
        return requirements

    def requires_se(self) -> bool:
        return self.needs_se or self.se_powers is not None

    def for_error_rates(self) -> Prior:
        if self.error_weights is None:
            return self
        return self._replace(weights=self.error_weights, error_weights=None)

    def without_draws(self) -> Prior:
        return self if self.draws is None else self._replace(draws=None)

    def null_distance(self) -> Array:
        return 0.0 if self.null_radius is None else self.null_radius

    def _pieces(self) -> Pieces:
        weights = self.weights / self.weights.sum()
        return Pieces(weights, self.locs, self.scales, curvature=1.0, se_power=self.se_powers)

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
        weight, loc, scale = (
            array_module(field).repeat(field, 2) for field in (halves, self.locs, self.scales)
        )
        lower, upper, slope = np.tile([[-np.inf, 0], [0, np.inf], [1, -1]], len(self.weights))
        return Pieces(weight, loc, scale, lower, upper, slope=slope)

    def piece_count(self) -> int:
        return 2 * len(self.weights)

    def log_shape(self, x: Array) -> Array:
        return -abs(x)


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
        xp, gammaln = (jnp, jax.scipy.special.gammaln) if uses_jax(self) else (np, scipy.special.gammaln)
        half = xp.asarray(self.df) / 2
        # For large df the two log gammas cancel, so their difference comes from Stirling's series.
        inverse = 1 / xp.maximum(half, 25)
        series = inverse * (-1 / 8 + inverse**2 * (1 / 192 - inverse**2 / 640))
        log_ratio = xp.where(half > 25, series, gammaln(half + 0.5) - gammaln(half) - xp.log(half) / 2)
        weight = xp.exp(log_ratio) / math.sqrt(2 * math.pi)
        return Pieces(weight, self.loc, self.scale)

    def log_shape(self, x: Array) -> Array:
        xp = array_module((self, x))
        df = xp.asarray(self.df, x.dtype)
        # XLA's log1p takes several times as long as this, and would be most of a posterior's cost.
        y = x * x * (1 / df)
        is_small = y < by_precision(x, 1e-4, 0.02)
        small = xp.where(is_small, y, 0)
        return -(df + 1) / 2 * xp.where(is_small, small * (1 - small * (1 / 2 - small * (1 / 3))), log(1 + y))


class Flat(Prior):
    """The improper uniform prior. It belongs to the fixed kind."""

    smoothness: ClassVar[str] = "quadratic"
    is_proper: ClassVar[bool] = False

    def _pieces(self) -> Pieces:
        return Pieces(1.0, 0.0, 1.0)

    def is_symmetric(self) -> Array:
        return True

    def log_shape(self, x: Array) -> Array:
        return array_module(x).zeros_like(x)

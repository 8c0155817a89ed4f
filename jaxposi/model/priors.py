"""Priors on an effect."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxposi.numerics.elementary import log
from jaxposi.numerics.moments import log_total
from jaxposi.numerics.normal import LOG_SQRT_2PI
from jaxposi.numerics.precision import Array, array_module, as_array, by_precision, is_known_true, uses_jax
from jaxposi.numerics.pytree import Pytree, static


class Pieces(NamedTuple):
    """A prior cut into smooth pieces; each field has an entry per piece.

    With `x = (β - loc) / scale`, a piece has density `weight * exp(prior.log_shape(x)) / scale`
    on `lower ≤ x ≤ upper`. A scale of zero makes it a point mass of `weight` at `loc`.
    `curvature` and `slope` are for priors whose log shape is `slope * x - curvature * x² / 2`
    plus a constant.
    """

    weight: Array
    loc: Array
    scale: Array
    lower: Array = -np.inf
    upper: Array = np.inf
    curvature: Array = 0.0
    slope: Array = 0.0

    def in_units_of(self, unit: Array) -> "Pieces":
        return self._replace(loc=self.loc * (1 / unit), scale=self.scale * (1 / unit))


class Prior(Pytree):
    """The base of all priors. A new prior declares its parameters and gives `_pieces` and `log_shape`.

    Attributes:
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    units: str = static(default="effect", kw_only=True)

    # What the library may assume of each piece's log shape: "quadratic"; "analytic", with its peak
    # at x = 0; or "unknown".
    smoothness: ClassVar[str] = "analytic"
    is_proper: ClassVar[bool] = True
    is_normalised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.units not in ("effect", "z"):
            raise ValueError(f"units must be 'effect' or 'z', not {self.units!r}")
        self._convert()
        for complaint, holds in self._requirements().items():
            if is_known_true(~holds):
                raise ValueError(complaint)

    def _convert(self) -> None:
        """Turn the parameters into arrays of the right shapes."""

    def _requirements(self) -> dict[str, Array]:
        """Each condition on the parameters' values, keyed by the error that a breach raises."""
        return {}

    def _pieces(self) -> Pieces:
        raise NotImplementedError

    def log_shape(self, x: Array) -> Array:
        """The log density of a piece at `x = (β - loc) / scale`, element by element."""
        raise NotImplementedError

    def is_valid(self) -> Array:
        return jnp.all(jnp.array([jnp.all(holds) for holds in self._requirements().values()], bool))

    def pieces(self, like: Array) -> Pieces:
        """The pieces, in the precision of `like`, with trailing axes that broadcast against it."""
        fields = jnp.broadcast_arrays(
            *(jnp.atleast_1d(jnp.asarray(field, like.dtype)) for field in self._pieces())
        )
        if fields[0].shape != (self.piece_count(),):
            raise ValueError("prior holds a batch of priors, as jax.vmap returns: use it inside jax.vmap")
        return Pieces(*(field.reshape(-1, *[1] * like.ndim) for field in fields))

    def piece_count(self) -> int:
        return 1

    def is_symmetric(self) -> Array:
        """Whether β and -β are known to have the same law."""
        return False

    def logpdf(self, beta: Array) -> Array:
        """The log density of the continuous part at the JAX array `beta`, in the prior's own units.

        A custom prior's density is as given, not normalised.
        """
        piece = self.pieces(beta)
        scale = jnp.where(piece.scale > 0, piece.scale, 1)
        x = (beta - piece.loc) / scale
        # Pieces are half open, so that a point where two meet counts once.
        held = (piece.scale > 0) & (x >= piece.lower) & (x < piece.upper)
        exponent = jnp.where(held, self.log_shape(x), 0)
        return log_total(exponent, jnp.where(held, piece.weight / scale, 0))


def _parameter(value: Any, name: str, ndim: int) -> Array:
    """A private float copy with at most `ndim` axes."""
    array = as_array(value, name)
    if array.ndim > ndim:
        expected = "a list of numbers" if ndim else "one number"
        raise ValueError(
            f"{name} must be {expected}, not of shape {array.shape}; use jax.vmap for many priors"
        )
    if uses_jax(array):
        return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
    array = array.astype(float)
    array.flags.writeable = False
    return array


def _is_finite(value: Array) -> Array:
    return array_module(value).isfinite(value)


class _Mixture(Prior):
    weights: Array
    scales: Array
    locs: Array = 0.0

    smoothness: ClassVar[str] = "quadratic"

    def _convert(self) -> None:
        weights, scales, locs = (
            _parameter(getattr(self, name), name, 1) for name in ("weights", "scales", "locs")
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
            "weights must be finite and not negative": _is_finite(self.weights) & (self.weights >= 0),
            "weights must not all be zero": (self.weights != 0).any(),
            "scales must be finite and not negative": _is_finite(self.scales) & (self.scales >= 0),
            "locs must be finite": _is_finite(self.locs),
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


def _placement_requirements(loc: Array, scale: Array) -> dict[str, Array]:
    return {
        "scale must be finite and positive": _is_finite(scale) & (scale > 0),
        "loc must be finite": _is_finite(loc),
    }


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
        self._set(**{name: _parameter(getattr(self, name), name, 0) for name in ("df", "scale", "loc")})

    def _requirements(self) -> dict[str, Array]:
        return {
            "df must be finite and positive": _is_finite(self.df) & (self.df > 0),
            **_placement_requirements(self.loc, self.scale),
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


class CustomPrior(Prior):
    """A prior given by its log density, which need not be normalised.

    Each integral is taken at two node counts, and the result is NaN where they disagree.

    Args:
        log_density: A JAX function `(β, *params) -> scalar` of a scalar β. Reuse one function
            object, since a new one is compiled anew.
        params: Its parameters. Put here whatever you trace or differentiate, not in a closure.
        loc: Where the prior's mass is centred. It guides the nodes, and does not shift the prior.
        scale: The width of the prior's narrowest feature. It too only guides the nodes.
        breakpoints: Where the density has a kink, a jump or a narrow peak away from `loc`.
        support: The interval outside which the density is zero.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    log_density: Callable[..., Array] = static()
    params: Any = ()
    loc: Array = 0.0
    scale: Array = 1.0
    breakpoints: Array = ()
    support: Array = (-np.inf, np.inf)

    smoothness: ClassVar[str] = "unknown"
    is_normalised: ClassVar[bool] = False

    def _convert(self) -> None:
        if not callable(self.log_density):
            raise ValueError("log_density must be a function of (beta, *params)")
        params = self.params if isinstance(self.params, tuple | list) else (self.params,)
        self._set(
            params=jax.tree.map(lambda leaf: _parameter(leaf, "params", np.ndim(leaf)), tuple(params)),
            loc=_parameter(self.loc, "loc", 0),
            scale=_parameter(self.scale, "scale", 0),
            breakpoints=_parameter(self.breakpoints, "breakpoints", 1).reshape(-1),
            support=_parameter(self.support, "support", 1),
        )
        if self.support.shape != (2,):
            raise ValueError("support must be a pair (lower, upper)")

    def _requirements(self) -> dict[str, Array]:
        return {
            "support must be (lower, upper) with lower < upper": self.support[0] < self.support[1],
            "breakpoints must be finite": _is_finite(self.breakpoints),
            **_placement_requirements(self.loc, self.scale),
        }

    def _pieces(self) -> Pieces:
        lower, upper = self.support
        cuts = jnp.sort(jnp.append(self.breakpoints, self.loc))
        cuts = jnp.where(cuts <= lower, lower, jnp.where(cuts >= upper, upper, cuts))
        edges = jnp.concatenate([self.support[:1], cuts, self.support[1:]])
        finite = jnp.isfinite(edges)
        edges = jnp.where(finite, (jnp.where(finite, edges, 0) - self.loc) / self.scale, edges)
        return Pieces(self.scale, self.loc, self.scale, edges[:-1], edges[1:])

    def piece_count(self) -> int:
        return len(self.breakpoints) + 2

    def log_shape(self, x: Array) -> Array:
        at = jnp.vectorize(lambda beta: jnp.reshape(self.log_density(beta, *self.params), ()))
        return at(self.loc + self.scale * x).astype(x.dtype)


def check_prior(prior: Any, kind: Any, *, needs_proper: str | None = None) -> None:
    """Raise unless `prior` and `kind` go together. `needs_proper` names a use that rules out `Flat`."""
    if not isinstance(kind, str) or kind not in ("fixed", "random"):
        raise ValueError(f"kind must be 'fixed' or 'random', not {kind!r}")
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must be a prior such as jaxposi.NormalMixture, not {type(prior).__name__}")
    if not prior.is_proper and needs_proper:
        raise ValueError(f"prior must be proper: {needs_proper} is not defined under a flat prior")
    if not prior.is_proper and kind == "random":
        raise ValueError("prior is flat, so effects cannot be drawn from it: use kind='fixed'")

"""What every prior on an effect provides."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.moments import log_total
from jaxposi.numerics.precision import Array, array_module, as_array, is_known_true, uses_jax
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


def parameter(value: Any, name: str, ndim: int) -> Array:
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


def is_finite(value: Array) -> Array:
    return array_module(value).isfinite(value)


def placement_requirements(loc: Array, scale: Array) -> dict[str, Array]:
    return {
        "scale must be finite and positive": is_finite(scale) & (scale > 0),
        "loc must be finite": is_finite(loc),
    }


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

"""What every prior on an effect provides."""

import functools
import operator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.numerics.arguments import as_array, is_known_true
from jaxposi.numerics.elementary import exp, log
from jaxposi.numerics.moments import log_total, log_total_of
from jaxposi.numerics.precision import Array, array_module, standard_promotion, uses_jax
from jaxposi.numerics.pytree import Pytree, static


class Placement(NamedTuple):
    """How each row sees a prior: a value x in the prior's own units is `t = (loc + scale * x) / unit`."""

    se: Array
    unit: Array
    loc: Array = None
    scale: Array = None

    def move(self, x: Array) -> Array:
        return x if self.loc is None else self.loc + self.scale * x


class Pieces(NamedTuple):
    """A prior cut into smooth pieces; each field has an entry per piece.

    With `x = (β - loc) / scale`, a piece has density `weight * exp(prior.log_shape(x)) / scale`
    on `lower ≤ x ≤ upper`. A scale of zero makes it a point mass of `weight` at `loc`.
    `curvature` and `slope` are for priors whose log shape is `slope * x - curvature * x² / 2`
    plus a constant. A piece's scale is multiplied by `se ** se_power`.
    """

    weight: Array
    loc: Array
    scale: Array
    lower: Array = -np.inf
    upper: Array = np.inf
    curvature: Array = 0.0
    slope: Array = 0.0
    se_power: Array = None

    def placed(self, placement: Placement) -> "Pieces":
        """The pieces of the law of t = β / se."""
        inverse = 1 / placement.unit
        scale = self.scale * (inverse if placement.scale is None else inverse * placement.scale)
        if self.se_power is not None:
            scale = scale * exp(self.se_power * log(placement.se))
        return self._replace(loc=placement.move(self.loc) * inverse, scale=scale, se_power=None)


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

    @standard_promotion()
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
        return functools.reduce(
            operator.and_, (holds.all() for holds in self._requirements().values()), np.True_
        )

    def check_usable(self) -> None:
        """Raise if this object must be completed before it can serve as a prior."""

    @property
    def family(self) -> "Prior":
        """The prior before any shift or stretch. The class variables above are to be read from it."""
        return self

    def with_family(self, family: "Prior") -> "Prior":
        return family

    def row_parameters(self) -> tuple[Array, ...]:
        """The parameters that broadcast against the rows."""
        return ()

    def with_row_parameters(self, *parameters: Array) -> "Prior":
        return self

    def requires_se(self) -> bool:
        """Whether it would be a mistake to take a missing standard error for 1."""
        return False

    def for_error_rates(self) -> "Prior":
        """The prior under which false signs and false discoveries are counted."""
        return self

    def without_draws(self) -> "Prior":
        """Only totals need a fit's uncertainty. Elsewhere it would add parameters to every gradient."""
        return self

    def null_distance(self) -> Array:
        """A point mass this near zero, in the family's units, counts as no effect."""
        return 0.0

    def pieces(self, like: Array) -> Pieces:
        """The family's pieces, in the precision of `like`, with trailing axes that broadcast against it."""
        fields, count = [field for field in self._pieces() if field is not None], self.piece_count()
        xp = array_module((fields, like))
        fields = [xp.asarray(field, like.dtype) for field in fields]
        if any(field.shape not in ((), (1,), (count,)) for field in fields):
            raise ValueError(
                f"prior does not have {count} piece(s), as its piece_count says. "
                "If it is a batch of priors, as jax.vmap returns, use it inside jax.vmap"
            )
        zeros, column = np.zeros((count, *[1] * like.ndim), like.dtype), (-1, *[1] * like.ndim)
        return Pieces(*(field.reshape(column) + zeros for field in fields))

    def placement(self, se: Array) -> Placement:
        return Placement(se, se if self.units == "effect" else array_module(se).ones_like(se))

    def pieces_at(self, se: Array) -> Pieces:
        """The pieces of the law of t = β / se, along a new leading axis."""
        return self.pieces(se).placed(jax.tree.map(lambda leaf: leaf[None], self.placement(se)))

    def null_pieces(self, se: Array) -> Array:
        """Which of those count as no effect."""
        pieces, placement = self.pieces(se), jax.tree.map(lambda leaf: leaf[None], self.placement(se))
        radius = array_module((self, se)).asarray(self.family.null_distance(), se.dtype)
        return (pieces.scale == 0) & (abs(placement.move(pieces.loc)) <= radius)

    def piece_count(self) -> int:
        """How many `_pieces` gives."""
        return 1

    def is_symmetric(self) -> Array:
        """Whether β and -β are known to have the same law."""
        return False

    def _densities(self, t: Array, piece: Pieces) -> tuple[Array, Array]:
        """Each piece's density at t, as an exponent and a factor."""
        xp = array_module((t, piece))
        scale = xp.where(piece.scale > 0, piece.scale, 1)
        x = (t - piece.loc) / scale
        # Pieces are half open, so that a point where two meet counts once.
        held = (piece.scale > 0) & (x >= piece.lower) & (x < piece.upper)
        return xp.where(held, self.log_shape(x), 0), xp.where(held, piece.weight / scale, 0)

    @standard_promotion()
    def logpdf(self, beta: Array) -> Array:
        """The log density of the continuous part at the JAX array `beta`, when se is 1.

        A custom prior's density is as given, not normalised.
        """
        return log_total(*self._densities(beta, self.pieces_at(jnp.ones_like(beta))))

    def log_density_at(self, t: Array, se: Array) -> Array:
        """The log density of the continuous part of the law of t = β / se. JAX callers should compile it."""
        pieces = self.pieces_at(se.reshape((1,) * (t.ndim - se.ndim) + se.shape))
        return log_total_of(
            functools.partial(self._densities, t), pieces, np.broadcast_shapes(t.shape, se.shape)
        )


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


def as_se(se: Any, prior: Prior) -> Array:
    """The standard errors that go with a checked prior. None means 1, where the prior allows that."""
    if se is None and prior.family.requires_se():
        raise ValueError("se must be given, since this prior depends on it or was fitted with it")
    return as_array(1.0 if se is None else se, "se")


def check_prior(prior: Any, kind: Any, *, needs_proper: str | None = None) -> None:
    """Raise unless `prior` and `kind` go together. `needs_proper` names a use that rules out `Flat`."""
    if not isinstance(kind, str) or kind not in ("fixed", "random"):
        raise ValueError(f"kind must be 'fixed' or 'random', not {kind!r}")
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must be a prior such as jaxposi.NormalMixture, not {type(prior).__name__}")
    prior.check_usable()
    if not prior.family.is_proper and needs_proper:
        raise ValueError(f"prior must be proper: {needs_proper} is not defined under a flat prior")
    if not prior.family.is_proper and kind == "random":
        raise ValueError("prior is flat, so effects cannot be drawn from it: use kind='fixed'")

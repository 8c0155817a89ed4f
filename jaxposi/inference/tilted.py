"""A whole prior times a tilt, on the z scale and not normalised: the row kernel under every summary."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.inference.integrators import Grid, Integrator
from jaxposi.inference.piece_integrals import integrate_piece, stretch
from jaxposi.inference.tilts import Tilt, Unadjusted
from jaxposi.model.priors import NormalMixture, Pieces, Prior
from jaxposi.numerics import normal
from jaxposi.numerics.moments import Moments, mix
from jaxposi.numerics.partials import through_partials
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.roots import find_root


def has_closed_form(prior: Prior, is_adjusted: bool, integrator: Integrator | None) -> bool:
    return isinstance(prior, NormalMixture) and not is_adjusted and integrator is None


def integration_cost(prior: Prior, is_adjusted: bool) -> float:
    """Roughly the nanoseconds that one row's moments take."""
    per_piece = {"quadratic": 500, "analytic": 3000, "unknown": 5000}[prior.smoothness]
    return prior.piece_count() * (12 if has_closed_form(prior, is_adjusted, None) else per_piece)


class Tilted(NamedTuple):
    """The density `π(t) * tilt(t)` of t = β / se, for a vector of rows."""

    prior: Prior
    tilt: Tilt
    se: Array
    integrator: Integrator | None = None

    @property
    def unit(self) -> Array:
        """The size of one standard error in the prior's units."""
        return self.se if self.prior.units == "effect" else jnp.ones_like(self.se)

    def pieces(self) -> Pieces:
        return self.prior.pieces(self.se).in_units_of(self.unit)

    def ends(self) -> tuple[Array, Array]:
        """Where each piece starts and stops."""
        pieces = self.pieces()
        lower, upper = (pieces.loc + stretch(end, pieces.scale) for end in (pieces.lower, pieces.upper))
        return jnp.where(pieces.scale == 0, pieces.loc, lower), jnp.where(
            pieces.scale == 0, pieces.loc, upper
        )

    def support(self) -> tuple[Array, Array]:
        (lower, upper), held = self.ends(), self.pieces().weight > 0
        return jnp.where(held, lower, jnp.inf).min(0), jnp.where(held, upper, -jnp.inf).max(0)

    def corners(self) -> Array:
        """The places where the density may have a kink or a jump."""
        ends = jnp.concatenate(self.ends())
        return jnp.where(jnp.isfinite(ends), ends, jnp.nan)

    def parts(self, lower: Array = None, upper: Array = None) -> Moments:
        """The moments of each piece of the prior, over `lower ≤ t ≤ upper` if given (one end infinite)."""
        pieces = self.pieces()
        if has_closed_form(self.prior, not isinstance(self.tilt, Unadjusted), self.integrator):
            return self._conjugate_parts(pieces, lower, upper)
        integrator = self.integrator or Grid(by_precision(self.se, 90, 60))
        if lower is None:
            lower, upper = -jnp.inf, jnp.inf
        elif not isinstance(integrator, Grid):
            integrator = Grid()
        # A piece sees few of a mixture's parameters, so a gradient in all of them stays cheap.
        shape = lax.stop_gradient(self.prior) if self.prior.smoothness == "quadratic" else self.prior
        integrate = functools.partial(integrate_piece, integrator)
        rows, unweighted = (
            (self.tilt, self.unit, lower, upper),
            self.prior.pieces(self.se)._replace(weight=None),
        )
        parts = lax.map(lambda piece: through_partials(integrate, rows, (piece, shape)), unweighted)
        return parts._replace(factor=pieces.weight * parts.factor)

    def moments(self) -> Moments:
        return mix(self.parts())

    def tail(self, cut: Array, is_upper: Array) -> Moments:
        """The part at or above `cut` if `is_upper`, else at or below it. Its mass is relatively accurate."""
        cut, is_upper, se = jnp.broadcast_arrays(cut, is_upper, self.se)
        tilt = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, cut.shape), self.tilt)
        ends = jnp.where(is_upper, cut, -jnp.inf), jnp.where(is_upper, jnp.inf, cut)
        return mix(self._replace(tilt=tilt, se=se).parts(*ends))

    def whole_and_log_tails(self, *tails: tuple[Array, Array]) -> tuple[Moments, Array]:
        """The moments, and the log probability of each `(cut, is_upper)`, in one batch."""
        cuts, sides = (
            jnp.stack([jnp.broadcast_to(value, self.se.shape) for value in column])
            for column in zip((jnp.inf, False), *tails, strict=True)
        )
        parts = self.tail(cuts.astype(self.se.dtype), sides)
        return Moments(*(field[0] for field in parts)), parts.log_mass[1:] - parts.log_mass[0]

    def log_density(self, t: Array) -> Array:
        """The log density of the continuous part."""
        of_prior = self.prior.logpdf(t * self.unit) + jnp.log(self.unit)
        return of_prior + self.tilt.envelope(t) + jnp.log(self.tilt.factor(t))

    def log_point_mass(self, t: Array) -> Array:
        pieces = self.pieces()
        weight = jnp.where((pieces.scale == 0) & (pieces.loc == t), pieces.weight, 0).sum(0)
        held = weight > 0
        return jnp.where(
            held, self.tilt.envelope(t) + jnp.log(jnp.where(held, weight, 1) * self.tilt.factor(t)), -jnp.inf
        )

    def quantile(self, score: Array, whole: Moments) -> Array:
        """The quantile at probability `Φ(score)`, given this density's moments.

        The search runs in the nearer tail and on the log scale, so extreme levels stay accurate.
        """
        is_upper = score > 0
        sign = jnp.where(is_upper, -1, 1).astype(score.dtype)
        log_wanted = normal.log_tail(-sign * score) + whole.log_mass

        def excess(t: Array) -> tuple[Array, Array]:
            log_tail = self.tail(t, is_upper).log_mass
            return sign * (log_tail - log_wanted), jnp.exp(self.log_density(t) - log_tail)

        spread = jnp.nan_to_num(jnp.sqrt(whole.var), nan=1.0) + 1e-20
        start = jnp.nan_to_num(whole.mean) + spread * score
        return find_root(excess, start, spread, jumps=self.pieces().loc)

    def _conjugate_parts(self, pieces: Pieces, lower: Array, upper: Array) -> Moments:
        assert isinstance(self.tilt, Unadjusted)
        inverse_spread = lax.rsqrt(1 + pieces.scale**2)
        residual, spread = (self.tilt.z - pieces.loc) * inverse_spread, pieces.scale * inverse_spread
        mean = pieces.loc + pieces.scale * spread * residual
        exponent, factor = -residual * residual / 2, pieces.weight * inverse_spread
        if lower is not None:
            gap = jnp.where(upper == jnp.inf, lower - mean, mean - upper)
            counted = (spread > 0) & jnp.isfinite(gap)
            extra, share = normal.tail_parts(jnp.where(counted, gap, 0) / jnp.where(counted, spread, 1))
            # Only the mass is cut. Nothing asks for the moments of a proper tail.
            exponent, factor = exponent + extra, factor * jnp.where(counted, share, gap <= 0)
        return Moments(exponent, factor, mean, spread * spread)

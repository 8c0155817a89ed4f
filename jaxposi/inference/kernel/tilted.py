"""A whole prior times a tilt, on the z scale and not normalised: the row kernel under every summary."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.kernel.integrators import Grid, Integrator, RayThenGrid
from jaxposi.inference.kernel.piece_integrals import integrate_piece, stretch
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt, Tilt, Unadjusted
from jaxposi.model.families import Flat, NormalMixture
from jaxposi.model.priors import Pieces, Prior
from jaxposi.numerics import normal
from jaxposi.numerics.moments import Moments, log_total, mix
from jaxposi.numerics.partials import through_partials
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.roots import find_root


def has_closed_form(prior: Prior, is_adjusted: bool, integrator: Integrator | None) -> bool:
    return isinstance(prior.family, NormalMixture) and not is_adjusted and integrator is None


def integration_cost(prior: Prior, is_adjusted: bool) -> float:
    """Roughly the nanoseconds that one row's moments take."""
    per_piece = {"quadratic": 500, "analytic": 3000, "unknown": 5000}[prior.family.smoothness]
    return prior.piece_count() * (12 if has_closed_form(prior, is_adjusted, None) else per_piece)


class Tilted(NamedTuple):
    """The density `π(t) * tilt(t)` of t = β / se, for a vector of rows."""

    prior: Prior
    tilt: Tilt
    se: Array
    integrator: Integrator | None = None

    @property
    def _is_conjugate(self) -> bool:
        return has_closed_form(self.prior, not isinstance(self.tilt, Unadjusted), self.integrator)

    def pieces(self) -> Pieces:
        return self.prior.pieces_at(self.se)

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
        if self._is_conjugate:
            return self._conjugate_parts(pieces, lower, upper)
        integrator = self._choose_integrator(is_cut=lower is not None)
        if lower is None:
            lower, upper = -jnp.inf, jnp.inf
        # A piece sees few of a mixture's parameters, so a gradient in all of them stays cheap.
        family = self.prior.family
        shape = lax.stop_gradient(family) if family.smoothness == "quadratic" else family
        integrate = functools.partial(integrate_piece, integrator)
        # With more than one axis of rows, the compiler would not vectorise the loops over nodes.
        rows = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, self.se.shape).ravel() if jnp.ndim(leaf) else leaf,
            (self.tilt, self.prior.placement(self.se), lower, upper),
        )
        unweighted = self.prior.pieces(self.se.ravel())._replace(weight=None)
        parts = lax.map(lambda piece: through_partials(integrate, rows, (piece, shape)), unweighted)
        parts = Moments(*(field.reshape(len(field), *self.se.shape) for field in parts))
        return parts._replace(factor=pieces.weight * parts.factor)

    def _choose_integrator(self, is_cut: bool) -> Integrator:
        if self.integrator:
            return Grid() if is_cut and not isinstance(self.integrator, Grid) else self.integrator
        nodes = by_precision(self.se, 90, 60)
        if self.prior.family.smoothness != "quadratic" or isinstance(self.tilt, RuleTilt):
            return Grid(nodes)
        has_no_ends = isinstance(self.prior.family, NormalMixture | Flat) and not is_cut
        return RayThenGrid(nodes, is_folded=has_no_ends and isinstance(self.tilt, Likelihood))

    def moments(self) -> Moments:
        return mix(self.parts())

    def _cut_parts(self, cut: Array, is_upper: Array) -> Moments:
        cut, is_upper, se = jnp.broadcast_arrays(cut, is_upper, self.se)
        tilt = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, cut.shape), self.tilt)
        ends = jnp.where(is_upper, cut, -jnp.inf), jnp.where(is_upper, jnp.inf, cut)
        return self._replace(tilt=tilt, se=se).parts(*ends)

    def log_tail(self, cut: Array, is_upper: Array) -> Array:
        """The log mass at or above `cut` if `is_upper`, else at or below it. It is relatively accurate."""
        return mix(self._cut_parts(cut, is_upper)).log_mass

    def split(self, cut: Array, in_both: Array = None) -> tuple[Moments, Array, Array]:
        """The moments, and the log probabilities of `t ≤ cut` and of `t ≥ cut`.

        `in_both` marks the point masses that count on both sides. By default those are the ones on the cut.
        """
        cut = jnp.broadcast_to(jnp.asarray(cut, self.se.dtype), self.se.shape)
        parts = self._cut_parts(cut, np.array([False, True]).reshape(2, *[1] * cut.ndim))
        pieces = self.pieces()
        if in_both is None:
            in_both = (pieces.scale == 0) & (pieces.loc == cut[None])
        else:
            own_side = (jnp.where(pieces.loc < cut[None], field[:, 0], field[:, 1]) for field in parts[:2])
            exponent, factor = (
                jnp.where(in_both[:, None], own[:, None], field)
                for own, field in zip(own_side, parts, strict=False)
            )
            parts = parts._replace(exponent=exponent, factor=factor)
        if self._is_conjugate:
            whole = self.moments()
        else:
            halved = jnp.where(in_both[:, None], parts.factor / 2, parts.factor)
            whole = mix(mix(parts._replace(factor=halved)))
        below, above = mix(parts).log_mass - whole.log_mass
        return whole, below, above

    def signs(self) -> tuple[Moments, Array, Array]:
        """`split` at zero, with each null on both sides."""
        has_radius = getattr(self.prior.family, "null_radius", None) is not None
        return self.split(0.0, self.prior.null_pieces(self.se) if has_radius else None)

    def log_density(self, t: Array) -> Array:
        """The log density of the continuous part."""
        of_prior = self.prior.log_density_at(t, self.se)
        return of_prior + self.tilt.envelope(t) + jnp.log(self.tilt.factor(t))

    def log_point_mass(self, t: Array) -> Array:
        pieces = self.pieces()
        weight = jnp.where((pieces.scale == 0) & (pieces.loc == t), pieces.weight, 0).sum(0)
        held = weight > 0
        return jnp.where(
            held, self.tilt.envelope(t) + jnp.log(jnp.where(held, weight, 1) * self.tilt.factor(t)), -jnp.inf
        )

    def log_null_mass(self) -> Array:
        pieces, is_null = self.pieces(), self.prior.null_pieces(self.se)
        has_radius = getattr(self.prior.family, "null_radius", None) is not None
        t = jnp.where(is_null, pieces.loc, 0) if has_radius else jnp.zeros_like(self.se)[None]
        factor = jnp.where(is_null, pieces.weight, 0) * self.tilt.factor(t)
        return log_total(jnp.broadcast_to(self.tilt.envelope(t), factor.shape), factor)

    def quantile(self, score: Array, whole: Moments) -> Array:
        """The quantile at probability `Φ(score)`, given this density's moments.

        The search runs in the nearer tail and on the log scale, so extreme levels stay accurate.
        """
        is_upper = score > 0
        sign = jnp.where(is_upper, -1, 1).astype(score.dtype)
        log_wanted = normal.log_tail(-sign * score) + whole.log_mass
        spread = jnp.nan_to_num(jnp.sqrt(whole.var), nan=1.0) + 1e-20
        # A tail that holds the tilt's poles is slow to integrate, so it is taken as the whole less the rest.
        # That loses digits, which can be spared at ordinary levels and where the density is not low.
        is_slow = isinstance(self.tilt, Likelihood) and self.prior.family.smoothness == "quadratic"
        may_subtract = (jnp.abs(score) < 2.9) & by_precision(score, is_slow, False)
        poles = self.tilt.nearest_pole()[0] if isinstance(self.tilt, Likelihood) else 0
        least_log_density = whole.log_mass + jnp.log(2e-3 / jnp.maximum(spread, 1))

        def excess(t: Array) -> tuple[Array, Array]:
            log_density, past_poles = self.log_density(t), t >= poles
            subtracts = may_subtract & (log_density > least_log_density) & (past_poles != is_upper)
            log_part = self.log_tail(t, is_upper ^ subtracts)
            rest = jnp.maximum(1 - jnp.exp(log_part - whole.log_mass), 1e-12)
            log_tail = jnp.where(subtracts, whole.log_mass + jnp.log(rest), log_part)
            return sign * (log_tail - log_wanted), jnp.exp(log_density - log_tail)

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

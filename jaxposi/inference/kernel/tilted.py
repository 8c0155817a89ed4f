"""A whole prior times a tilt, on the z scale and not normalised: the row kernel under every summary."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxposi.inference.kernel.integrators import Grid, Integrator, RayThenGrid
from jaxposi.inference.kernel.piece_integrals import integrate_piece, stretch
from jaxposi.inference.kernel.tilts import Likelihood, RuleTilt, Tilt, Unadjusted
from jaxposi.model.families import Flat, NormalMixture
from jaxposi.model.priors import Pieces, Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import normal
from jaxposi.numerics.conjugate import conjugate_parts
from jaxposi.numerics.elementary import rsqrt
from jaxposi.numerics.loops import map_pairs
from jaxposi.numerics.moments import Moments, log_total, mix
from jaxposi.numerics.partials import through_partials
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, is_on_cpu, uses_jax
from jaxposi.numerics.roots import find_root

# For a piece of each smoothness: the trapezoid rule, adaptive panels, and those at two node counts.
_TYPICAL_NODES = {"quadratic": 40, "analytic": 250, "unknown": 400}
_MOST_ON_PANELS_ALONE = 2**10


def has_closed_form(prior: Prior, is_adjusted: bool, integrator: Integrator | None) -> bool:
    return isinstance(prior.family, NormalMixture) and not is_adjusted and integrator is None


def integration_work(prior: Prior, is_adjusted: bool, rule: Rule | None = None) -> int:
    """The typical number of nodes in one row's integral over the prior. A closed form counts as one."""
    if has_closed_form(prior, is_adjusted, None):
        return prior.piece_count()
    nodes = _TYPICAL_NODES[prior.family.smoothness]
    if is_adjusted and rule is not None and not rule.is_interval:
        nodes = max(nodes, _TYPICAL_NODES["analytic"]) * rule.work()
    return prior.piece_count() * nodes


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
        xp = array_module(self.se)
        pieces = self.pieces()
        lower, upper = (pieces.loc + stretch(end, pieces.scale) for end in (pieces.lower, pieces.upper))
        return xp.where(pieces.scale == 0, pieces.loc, lower), xp.where(pieces.scale == 0, pieces.loc, upper)

    def support(self) -> tuple[Array, Array]:
        xp = array_module(self.se)
        (lower, upper), held = self.ends(), self.pieces().weight > 0
        return xp.where(held, lower, np.inf).min(0), xp.where(held, upper, -np.inf).max(0)

    def corners(self) -> Array:
        """The places where the density may have a kink or a jump."""
        xp = array_module(self.se)
        ends = xp.concatenate(self.ends())
        return xp.where(xp.isfinite(ends), ends, np.nan)

    def parts(self, lower: Array = None, upper: Array = None) -> Moments:
        """The moments of each piece of the prior, over `lower ≤ t ≤ upper` if given (one end infinite)."""
        xp = array_module(self.se)
        pieces = self.pieces()
        if self._is_conjugate:
            return self._conjugate_parts(pieces, lower, upper)
        integrator = self._choose_integrator(is_cut=lower is not None)
        if lower is None:
            lower, upper = -np.inf, np.inf
        # A piece sees few of a mixture's parameters, so a gradient in all of them stays cheap.
        family = self.prior.family
        shape = frozen(family) if family.smoothness == "quadratic" else family
        integrate = functools.partial(integrate_piece, integrator)
        # With more than one axis of rows, the compiler would not vectorise the loops over nodes.
        rows = jax.tree.map(
            lambda leaf: xp.broadcast_to(leaf, self.se.shape).ravel() if xp.ndim(leaf) else leaf,
            (self.tilt, self.prior.placement(self.se), lower, upper),
        )
        unweighted = self.prior.pieces(self.se.ravel())._replace(weight=None)
        parts = map_pairs(
            lambda rows, piece: through_partials(integrate, rows, (piece, shape)),
            rows,
            jax.tree.map(lambda leaf: leaf[:, 0], unweighted),
            self.se.size,
        )
        parts = Moments(*(field.reshape(len(field), *self.se.shape) for field in parts))
        return parts._replace(factor=pieces.weight * parts.factor)

    def _choose_integrator(self, is_cut: bool) -> Integrator:
        if self.integrator:
            return Grid() if is_cut and not isinstance(self.integrator, Grid) else self.integrator
        nodes = by_precision(self.se, 90, 60)  # 18 or 12 in each panel: see `width_near_pole`
        is_log_concave = self.prior.family.smoothness == "quadratic" and not isinstance(self.tilt, RuleTilt)
        # The trapezoid rule saves nodes but lengthens the program, which pays only in a CPU's large batches.
        at_once = self.se.size * (1 if uses_jax(self.se) else self.prior.piece_count())
        if not (
            is_log_concave and at_once > _MOST_ON_PANELS_ALONE and (not uses_jax(self.se) or is_on_cpu())
        ):
            return Grid(nodes)
        has_no_ends = isinstance(self.prior.family, NormalMixture | Flat) and not is_cut
        return RayThenGrid(nodes, is_folded=has_no_ends and isinstance(self.tilt, Likelihood))

    def moments(self) -> Moments:
        return mix(self.parts())

    def _cut_parts(self, cut: Array, is_upper: Array) -> Moments:
        xp = array_module(self.se)
        ends = xp.where(is_upper, cut, -np.inf), xp.where(is_upper, np.inf, cut)
        # A closed form leaves the new axes to broadcasting, so that it works out each component once.
        shape = (1,) * (ends[0].ndim - self.se.ndim) + self.se.shape if self._is_conjugate else ends[0].shape
        return self._replace(se=xp.broadcast_to(self.se, shape)).parts(*ends)

    def log_tail(self, cut: Array, is_upper: Array) -> Array:
        """The log mass at or above `cut` if `is_upper`, else at or below it. It is relatively accurate."""
        return mix(self._cut_parts(cut, is_upper)).log_mass

    def split(self, cut: Array, in_both: Array = None) -> tuple[Moments, Array, Array]:
        """The moments, and the log probabilities of `t ≤ cut` and of `t ≥ cut`.

        `in_both` marks the point masses that count on both sides. By default those are the ones on the cut.
        """
        xp = array_module(self.se)
        cut = xp.broadcast_to(xp.asarray(cut, self.se.dtype), self.se.shape)
        parts = self._cut_parts(cut, np.array([False, True]).reshape(2, *[1] * cut.ndim))
        pieces = self.pieces()
        if in_both is None:
            in_both = (pieces.scale == 0) & (pieces.loc == cut[None])
        else:
            own_side = (xp.where(pieces.loc < cut[None], field[:, 0], field[:, 1]) for field in parts[:2])
            exponent, factor = (
                xp.where(in_both[:, None], own[:, None], field)
                for own, field in zip(own_side, parts, strict=False)
            )
            parts = parts._replace(exponent=exponent, factor=factor)
        if self._is_conjugate:
            whole = self.moments()
        else:
            halved = xp.where(in_both[:, None], parts.factor / 2, parts.factor)
            whole = mix(mix(parts._replace(factor=halved)))
        below, above = mix(parts).log_mass - whole.log_mass
        return whole, below, above

    def signs(self) -> tuple[Moments, Array, Array]:
        """`split` at zero, with each null on both sides."""
        has_radius = getattr(self.prior.family, "null_radius", None) is not None
        return self.split(0.0, self.prior.null_pieces(self.se) if has_radius else None)

    def log_density(self, t: Array) -> Array:
        """The log density of the continuous part."""
        xp = array_module(self.se)
        of_prior = self.prior.log_density_at(t, self.se)
        return of_prior + self.tilt.envelope(t) + xp.log(self.tilt.factor(t))

    def log_point_mass(self, t: Array) -> Array:
        xp = array_module(self.se)
        pieces = self.pieces()
        weight = xp.where((pieces.scale == 0) & (pieces.loc == t), pieces.weight, 0).sum(0)
        held = weight > 0
        return xp.where(
            held, self.tilt.envelope(t) + xp.log(xp.where(held, weight, 1) * self.tilt.factor(t)), -np.inf
        )

    def log_null_mass(self) -> Array:
        xp = array_module(self.se)
        pieces, is_null = self.pieces(), self.prior.null_pieces(self.se)
        has_radius = getattr(self.prior.family, "null_radius", None) is not None
        t = xp.where(is_null, pieces.loc, 0) if has_radius else xp.zeros_like(self.se)[None]
        factor = xp.where(is_null, pieces.weight, 0) * self.tilt.factor(t)
        return log_total(xp.broadcast_to(self.tilt.envelope(t), factor.shape), factor)

    def quantile(self, score: Array) -> Array:
        """The quantile at probability `Φ(score)`. `score` may have axes before that of the rows."""
        xp, whole = array_module(self.se), self.moments()
        spread = xp.nan_to_num(xp.sqrt(whole.var), nan=1.0) + 1e-20

        def on_rows(mask: Array) -> Callable[[Array], tuple[Array, Array]]:
            tilt, se, own, *rest = jax.tree.map(
                lambda leaf: leaf[..., mask] if np.ndim(leaf) else leaf,
                (self.tilt, self.se, self.prior.row_parameters(), score, whole.log_mass, spread),
            )
            return Tilted(self.prior.with_row_parameters(*own), tilt, se, self.integrator)._excess(*rest)

        start, centres = xp.nan_to_num(whole.mean) + spread * score, self.pieces().loc
        jumps = centres.reshape(len(centres), *[1] * (score.ndim - 1), -1)
        return find_root(
            self._excess(score, whole.log_mass, spread), start, spread, jumps=jumps, on_rows=on_rows
        )

    def _excess(self, score: Array, log_mass: Array, spread: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A rising function that is zero at the quantile, with its slope.

        It is the log of the nearer tail over the tail wanted, so extreme levels stay accurate.
        """
        xp, is_upper = array_module(self.se), score > 0
        sign = xp.where(is_upper, -1, 1).astype(score.dtype)
        log_wanted = normal.log_tail(-sign * score) + log_mass
        # A tail that holds the tilt's poles is slow to integrate, so it is taken as the whole less the rest.
        # That magnifies the integrals' errors, by at most 500 if the tail and the density exceed 2e-3.
        is_slow = isinstance(self.tilt, Likelihood) and self.prior.family.smoothness == "quadratic"
        may_subtract = (abs(score) < 2.9) & by_precision(score, is_slow, False)
        poles = self.tilt.nearest_pole()[0] if isinstance(self.tilt, Likelihood) else 0
        least_log_density = log_mass + xp.log(2e-3 / xp.maximum(spread, 1))

        def excess(t: Array) -> tuple[Array, Array]:
            log_density, past_poles = self.log_density(t), t >= poles
            subtracts = may_subtract & (log_density > least_log_density) & (past_poles != is_upper)
            log_part = self.log_tail(t, is_upper ^ subtracts)
            rest = xp.maximum(1 - xp.exp(log_part - log_mass), 1e-12)
            log_tail = xp.where(subtracts, log_mass + xp.log(rest), log_part)
            return sign * (log_tail - log_wanted), xp.exp(log_density - log_tail)

        return excess

    def _conjugate_parts(self, pieces: Pieces, lower: Array, upper: Array) -> Moments:
        xp = array_module(self.se)
        assert isinstance(self.tilt, Unadjusted)
        parts = conjugate_parts(self.tilt.z, pieces.weight, pieces.loc, pieces.scale)
        if lower is None:
            return parts
        gap = xp.where(upper == np.inf, lower - parts.mean, parts.mean - upper)
        counted = (parts.var > 0) & xp.isfinite(gap)
        extra, share = normal.tail_parts(xp.where(counted, gap, 0) * rsqrt(xp.where(counted, parts.var, 1)))
        # Only the mass is cut. Nothing asks for the moments of a proper tail.
        return parts._replace(
            exponent=parts.exponent + extra, factor=parts.factor * xp.where(counted, share, gap <= 0)
        )

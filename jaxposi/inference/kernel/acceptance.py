"""How a prior's mass divides between the selected and the rest."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.row_priors import PriorJob
from jaxposi.inference.kernel.tilted import Tilted, integration_work
from jaxposi.inference.kernel.tilts import Acceptance, RuleTilt
from jaxposi.model.affine import Affine
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Pieces, Placement, Prior
from jaxposi.model.rules import Rule
from jaxposi.model.weighted_rules import BestOf
from jaxposi.numerics.elementary import rsqrt
from jaxposi.numerics.loops import map_pairs
from jaxposi.numerics.moments import Moments, log_total, zero_with_slope
from jaxposi.numerics.normal import far_away, finite_bound, log_region
from jaxposi.numerics.partials import through_partials
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


def _parts_between(prior: Prior, starts: Array, ends: Array, se: Array) -> Moments:
    """The prior's moments jointly with z falling in each interval."""
    xp = array_module(se)
    far = far_away(starts)
    is_beyond = (ends <= -far) | (starts >= far)
    # An empty interval gets a sliver of width, so that it has a mean and the derivatives are right.
    sliver = frozen(2 * np.finfo(ends.dtype).eps * abs(ends) + 1e-20)
    is_empty = starts == ends
    tilt = Acceptance(
        xp.where(is_beyond, 0, starts), xp.where(is_beyond, 1, ends + xp.where(is_empty, sliver, 0))
    )
    parts = Tilted(prior, tilt, xp.broadcast_to(se, starts.shape)).moments()
    factor = xp.where(is_empty, zero_with_slope(parts.factor), parts.factor)
    return parts._replace(factor=xp.where(is_beyond, 0, factor))


def _region_parts(prior: Prior, lower: Array, upper: Array, inside: bool, se: Array) -> Moments:
    """The same for z between the bounds, or outside them: one part or two, along a leading axis."""
    xp = array_module(se)
    far = xp.full_like(lower, far_away(lower))
    starts, ends = ([lower], [upper]) if inside else ([-far, upper], [lower, far])
    return _parts_between(prior, xp.stack(starts), xp.stack(ends), se)


def dropped_parts(prior: Prior, rule: Rule, se: Array) -> Moments:
    """The prior's moments jointly with z not being selected, in parts along a leading axis."""
    xp = array_module(se)
    if rule.is_interval:
        return _region_parts(prior, *rule.finite_bounds(se), not rule.inside, se)
    return Tilted(prior, RuleTilt(rule, xp.zeros_like(se), "log_complement"), se).parts()


def _log_region_of_normal(inside: bool, rows: tuple[Array, Array, Placement], piece: Pieces) -> Array:
    lower, upper, placement = rows
    piece = piece.placed(placement)
    shrink = rsqrt(1 + piece.scale**2)
    return log_region(piece.loc * shrink, lower * shrink, upper * shrink, inside)


def log_region_mass(prior: Prior, lower: Array, upper: Array, inside: bool, se: Array) -> Array:
    """The prior's mass jointly with z falling between the bounds, or outside them. Not normalised."""
    xp = array_module(se)
    if isinstance(prior.family, NormalMixture):
        pieces, rows = prior.pieces(lower.ravel()), (lower, upper, prior.placement(se))
        log_parts = map_pairs(
            functools.partial(through_partials, functools.partial(_log_region_of_normal, inside)),
            jax.tree.map(lambda leaf: xp.broadcast_to(leaf, lower.shape).ravel(), rows),
            jax.tree.map(lambda leaf: leaf[:, 0], pieces._replace(weight=None)),
            lower.size,
        )
        return log_total(log_parts, xp.broadcast_to(pieces.weight, log_parts.shape)).reshape(lower.shape)
    parts = _region_parts(prior, lower, upper, inside, se)
    return log_total(parts.exponent, parts.factor)


def log_selected_mass(prior: Prior, rule: Rule, se: Array) -> Array:
    """`log ∫ π P`, for any rule. Not normalised."""
    xp = array_module(se)
    if rule.is_interval:
        return log_region_mass(prior, *rule.finite_bounds(se), rule.inside, se)
    if (intervals := rule.intervals()) is not None:
        lower, upper, weight = (
            xp.stack([xp.broadcast_to(xp.asarray(x, se.dtype), se.shape) for x in column])
            for column in zip(*intervals, strict=True)
        )
        ends = finite_bound(lower), finite_bound(upper)
        return log_total(log_region_mass(prior, *ends, True, xp.broadcast_to(se, lower.shape)), weight)
    if isinstance(prior.family, NormalMixture) and type(rule) is BestOf:
        # Each component's z is normal, so w is integrated once, where P would be an integral at each node.
        pieces = prior.pieces_at(se)
        loc, spread = xp.broadcast_arrays(pieces.loc, xp.sqrt(1 + pieces.scale**2))
        of_z = Affine(NormalMixture([1.0], [1.0])).with_row_parameters(loc, spread)
        parts = Tilted(of_z, RuleTilt(rule, xp.zeros_like(loc), "log_weight"), xp.ones_like(loc)).moments()
        return log_total(parts.exponent, pieces.weight * parts.factor)
    return Tilted(prior, RuleTilt(rule, xp.zeros_like(se), "log_probability"), se).moments().log_mass


class RegionMass(PriorJob):
    """`log_selected_mass` for rows of `(rule, se)`."""

    def core(self, rows: tuple[Rule, Array], shared: Prior) -> Array:
        return log_selected_mass(shared, *rows)

    def work(self, rows: tuple[Rule, Array], shared: Prior) -> int:
        is_exact = rows[0].intervals() is not None
        return 2 * integration_work(shared, not is_exact, rows[0])

    def fanout(self, shared: Prior) -> int:
        return shared.piece_count() if isinstance(shared.family, NormalMixture) else 32

    def tolerance(self, values: Array, rows: tuple[Rule, Array]) -> Array:
        return by_precision(values, 1e-9, 1e-5) * (1 + jnp.abs(values))

    def to_chart(self, rows: tuple[Rule, Array]) -> tuple[Array, tuple[Rule, Array]]:
        return 0, (rows[0], jnp.log(rows[1]))

    def from_chart(self, branch: Array, coordinates: tuple[Rule, Array]) -> tuple[Rule, Array]:
        return coordinates[0], jnp.exp(coordinates[1])

"""How a prior's mass divides between the selected and the rest."""

import functools

import jax.numpy as jnp
from jax import lax

from jaxposi.inference.kernel.tilted import Tilted, integration_cost
from jaxposi.inference.kernel.tilts import Acceptance, RuleTilt
from jaxposi.model.affine import Affine
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Pieces, Placement, Prior
from jaxposi.model.rules import Rule
from jaxposi.model.weighted_rules import BestOf
from jaxposi.numerics.moments import Moments, log_total, zero_with_slope
from jaxposi.numerics.normal import far_away, finite_bound, log_region
from jaxposi.numerics.partials import through_partials
from jaxposi.numerics.precision import Array, by_precision
from jaxposi.numerics.rows.jobs import RowJob


def _parts_between(prior: Prior, starts: Array, ends: Array, se: Array) -> Moments:
    """The prior's moments jointly with z falling in each interval."""
    far = far_away(starts)
    is_void = (ends <= -far) | (starts >= far)
    # An empty interval gets a sliver of width, so that it has a mean and the derivatives are right.
    sliver = lax.stop_gradient(2 * jnp.finfo(ends.dtype).eps * jnp.abs(ends) + 1e-20)
    is_empty = starts == ends
    tilt = Acceptance(
        jnp.where(is_void, 0, starts), jnp.where(is_void, 1, ends + jnp.where(is_empty, sliver, 0))
    )
    parts = Tilted(prior, tilt, jnp.broadcast_to(se, starts.shape)).moments()
    factor = jnp.where(is_empty, zero_with_slope(parts.factor), parts.factor)
    return parts._replace(factor=jnp.where(is_void, 0, factor))


def _region_parts(prior: Prior, lower: Array, upper: Array, inside: bool, se: Array) -> Moments:
    """The same for z between the bounds, or outside them: one part or two, along a leading axis."""
    far = jnp.full_like(lower, far_away(lower))
    starts, ends = ([lower], [upper]) if inside else ([-far, upper], [lower, far])
    return _parts_between(prior, jnp.stack(starts), jnp.stack(ends), se)


def dropped_parts(prior: Prior, rule: Rule, se: Array) -> Moments:
    """The prior's moments jointly with z not being selected, in parts along a leading axis."""
    if rule.is_interval:
        return _region_parts(prior, *rule.finite_bounds(se), not rule.inside, se)
    return Tilted(prior, RuleTilt(rule, jnp.zeros_like(se), "log_complement"), se).parts()


def _log_region_of_normal(inside: bool, rows: tuple[Array, Array, Placement], piece: Pieces) -> Array:
    lower, upper, placement = rows
    piece = piece.placed(placement)
    shrink = lax.rsqrt(1 + piece.scale**2)
    return log_region(piece.loc * shrink, lower * shrink, upper * shrink, inside)


def log_region_mass(prior: Prior, lower: Array, upper: Array, inside: bool, se: Array) -> Array:
    """The prior's mass jointly with z falling between the bounds, or outside them. Not normalised."""
    if isinstance(prior.family, NormalMixture):
        pieces, rows = prior.pieces(lower), (lower, upper, prior.placement(se))
        of_component = functools.partial(_log_region_of_normal, inside)
        log_parts = lax.map(
            lambda piece: through_partials(of_component, rows, piece), pieces._replace(weight=None)
        )
        return log_total(log_parts, jnp.broadcast_to(pieces.weight, log_parts.shape))
    parts = _region_parts(prior, lower, upper, inside, se)
    return log_total(parts.exponent, parts.factor)


def log_selected_mass(prior: Prior, rule: Rule, se: Array) -> Array:
    """`log ∫ π P`, for any rule. Not normalised."""
    if rule.is_interval:
        return log_region_mass(prior, *rule.finite_bounds(se), rule.inside, se)
    if (intervals := rule.intervals()) is not None:
        lower, upper, weight = (
            jnp.stack([jnp.broadcast_to(jnp.asarray(x, se.dtype), se.shape) for x in column])
            for column in zip(*intervals, strict=True)
        )
        ends = finite_bound(lower), finite_bound(upper)
        return log_total(log_region_mass(prior, *ends, True, jnp.broadcast_to(se, lower.shape)), weight)
    if isinstance(prior.family, NormalMixture) and type(rule) is BestOf:
        # Each component's z is normal, so w is integrated once, where P would be an integral at each node.
        pieces = prior.pieces_at(se)
        loc, spread = jnp.broadcast_arrays(pieces.loc, jnp.sqrt(1 + pieces.scale**2))
        of_z = Affine(NormalMixture([1.0], [1.0])).with_row_parameters(loc, spread)
        parts = Tilted(of_z, RuleTilt(rule, jnp.zeros_like(loc), "log_weight"), jnp.ones_like(loc)).moments()
        return log_total(parts.exponent, pieces.weight * parts.factor)
    return Tilted(prior, RuleTilt(rule, jnp.zeros_like(se), "log_probability"), se).moments().log_mass


class RegionMass(RowJob):
    """`log_selected_mass` for rows of `(rule, se)`."""

    def core(self, rows: tuple[Rule, Array], shared: Prior) -> Array:
        return log_selected_mass(shared, *rows)

    def accepts(self, shared: Prior) -> Array:
        return shared.is_valid()

    def cost(self, shared: Prior) -> float:
        return 2 * integration_cost(shared, False)

    def fanout(self, shared: Prior) -> int:
        return shared.piece_count() if isinstance(shared.family, NormalMixture) else 32

    def tolerance(self, values: Array, rows: tuple[Rule, Array]) -> Array:
        return by_precision(values, 1e-9, 1e-5) * (1 + jnp.abs(values))

    def to_chart(self, rows: tuple[Rule, Array]) -> tuple[Array, tuple[Rule, Array]]:
        return 0, (rows[0], jnp.log(rows[1]))

    def from_chart(self, branch: Array, coordinates: tuple[Rule, Array]) -> tuple[Rule, Array]:
        return coordinates[0], jnp.exp(coordinates[1])

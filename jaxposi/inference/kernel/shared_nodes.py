"""One set of nodes in t = β / se, for the posteriors of many rows or under many rules."""

from typing import NamedTuple

import numpy as np

from jaxposi.model.families import Flat, LaplaceMixture, NormalMixture, StudentT
from jaxposi.model.priors import Prior
from jaxposi.numerics.panel_rules import BELL_HEIGHT, Rough, edges_from_zero, nodes_between
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen


def bell_reach(like: Array) -> float:
    """The standard deviations beyond which a bell has under 1e-10 of its variance; 1e-6 in float32."""
    return by_precision(like, 7.1, 5.6)


class Nodes(NamedTuple):
    """Nodes on the line, followed by one for each point mass of the prior."""

    t: Array
    widths: Array  # the quadrature weights of those on the line
    points: Array  # the pieces of the prior that the rest stand for
    holds: Array  # False if there were too few panels, or the rows' point masses or kinks differ

    def masses(self, prior: Prior, se: Array) -> Array:
        """The prior's mass on each node: shape (len(se), nodes)."""
        xp, pieces = array_module((self.t, se, prior)), prior.pieces_at(se)
        density = prior.density_at(self.t[None, : len(self.widths)], se[:, None])
        on_points = xp.where(pieces.scale == 0, pieces.weight, 0)[self.points].T
        return xp.concatenate([density * self.widths[None], on_points], axis=1)

    def is_null(self, prior: Prior, se: Array) -> Array:
        """Which nodes count as no effect, for one standard error."""
        xp = array_module((self.t, se, prior))
        return xp.concatenate([xp.zeros(len(self.widths), bool), prior.null_pieces(se)[self.points]])


def can_share(prior: Prior, with_tails: bool = False) -> bool:
    """Whether the prior is known well enough to place nodes for; `with_tails`, over all of its mass."""
    family = type(prior.family)
    return family in (NormalMixture, LaplaceMixture) or (family in (StudentT, Flat) and not with_tails)


def prior_reach(prior: Prior, se: Array, pull: Array, noise: float) -> tuple[Array, Array]:
    """Where each piece's mass starts and stops, even if z is known to be as far out as `pull`.

    `noise` is 0 for the law of t, and 1 for that of z.
    """
    xp, (_, loc, scale, *_) = array_module((prior, se, pull)), frozen(prior.pieces_at(se))
    distance = pull + abs(loc)
    if isinstance(prior.family, NormalMixture):
        variance = scale**2 + noise
        reach = xp.sqrt(bell_reach(se) ** 2 * variance + (distance * variance / (1 + scale**2)) ** 2)
    else:
        # As for `bell_reach`: x² exp(-x) / 2 falls to that size.
        reach = by_precision(se, 29, 19) * scale + bell_reach(se) * noise + distance * xp.minimum(scale, 1)
    return loc - reach, loc + reach


def shared_nodes(
    prior: Prior, se: Array, pull: tuple[Array, Array], span: tuple[Array, Array], poles: Rough, most: int
) -> Nodes:
    """Nodes for the prior times any likelihood that is no narrower than N(z, 1).

    Args:
        prior: A prior that `can_share`.
        se: Two or more standard errors in rising order, which span those of the rows.
        pull: The steepest slopes that a log likelihood has at zero, downward and upward.
        span: The least and the greatest t at which a likelihood matters.
        poles: Where else the integrands are rough.
        most: The most panels on each side of zero.
    """
    xp, family, pieces = array_module((prior, se, pull)), prior.family, prior.pieces_at(se)
    loc, scale = xp.broadcast_arrays(*frozen((pieces.loc, pieces.scale)))
    is_point, is_normal, reach = scale[:, 0] == 0, isinstance(family, NormalMixture), bell_reach(se)

    # A normal piece becomes a bell of this width, and moves by its square times the slope. A piece
    # with heavier tails may move twice as far before it flattens.
    width = scale / xp.sqrt(1 + scale**2)
    down, up = (reach * scale + (1 if is_normal else 2) * width**2 * (slope + abs(loc)) for slope in pull)
    start = xp.maximum(loc - down, xp.minimum(span[0], loc - reach * width))
    stop = xp.minimum(loc + up, xp.maximum(span[1], loc + reach * width))
    height = BELL_HEIGHT * width
    if isinstance(family, StudentT):
        height = width * xp.sqrt(xp.minimum(frozen(family.df), 1))  # its poles are at ± i scale √df
    height = xp.where(is_point[:, None], 1e9, height)
    rough = poles.join(
        xp.minimum(start[:, 1:], start[:, :-1]),
        xp.maximum(stop[:, 1:], stop[:, :-1]),
        xp.minimum(height[:, 1:], height[:, :-1]),
    )
    ends = xp.stack([xp.minimum(start.min(), -1e-3), xp.maximum(stop.max(), 1e-3)])
    if not is_normal:
        ends = xp.stack([xp.minimum(ends[0], span[0]), xp.maximum(ends[1], span[1])])
        rough = rough.join(ends[0], ends[1], BELL_HEIGHT)

    has_kinks = isinstance(family, LaplaceMixture)
    edges = edges_from_zero(rough, loc[: len(loc) * has_kinks, 0], ends, most)
    holds = (abs(edges[-1]) >= abs(ends)).all() & ~((is_point | has_kinks) & (loc[:, 0] != loc[:, -1])).any()
    t, widths = nodes_between(xp.concatenate([edges[:0:-1, 0], edges[:, 1]]))
    points = np.arange(len(loc))
    if xp is np:
        t, widths, points = t[widths > 0], widths[widths > 0], points[is_point]
    return Nodes(xp.concatenate([t, pieces.loc[points, 0]]), widths, points, holds)

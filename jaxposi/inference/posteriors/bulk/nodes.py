"""One set of nodes in t = β / se, for the posteriors of many rows or under many rules."""

import math
from typing import NamedTuple

import numpy as np

from jaxposi.inference.kernel.tilts import pole_between
from jaxposi.model.families import Flat, LaplaceMixture, NormalMixture, StudentT
from jaxposi.model.priors import Pieces, Prior
from jaxposi.model.rules import Rule, TwoSided
from jaxposi.numerics.panel_rules import BELL_HEIGHT, Rough, bell_reach, nodes_between, panel_edges
from jaxposi.numerics.precision import Array, array_module, by_precision, constant

# The promised range of z and of a rule's bounds, with a margin. Rows beyond it get nodes of their own.
LARGEST_Z, _LARGEST_BOUND = 41.0, 12.0
# Past these, laying out the factors would take longer than interpolating the general kernel.
_MOST_PANELS, _WIDEST_SE_RATIO = 160, 1e4


class Scope(NamedTuple):
    """The rows that one set of nodes is for. They all passed their rules, or all failed them."""

    rule: Rule | None  # its parameters are columns or numbers
    selected: Array
    z: Array  # the least and the greatest
    se: Array  # likewise


class Nodes(NamedTuple):
    """Nodes on the line, followed by one for each point mass of the prior."""

    t: Array
    widths: Array  # the quadrature weights of those on the line
    points: Array  # the pieces of the prior that the rest stand for
    holds: Array  # False if the nodes do not follow every posterior in the scope


def can_share(prior: Prior, with_tails: bool = False) -> bool:
    """Whether the prior is known well enough to place nodes for; `with_tails`, over all of its mass."""
    family = type(prior.family)
    return family in (NormalMixture, LaplaceMixture) or (family in (StudentT, Flat) and not with_tails)


def is_even(prior: Prior, rule: Rule | None) -> bool:
    """Whether changing the sign of z is known to change that of the effect, and nothing else."""
    is_symmetric = prior.is_symmetric()
    return (rule is None or type(rule) is TwoSided) and (is_symmetric is True or is_symmetric is np.True_)


def is_in_range(rule: Rule | None) -> Array:
    """Whether the rule is valid, and bends only where the shared nodes can follow it."""
    if rule is None:
        return np.True_
    fits = rule.is_valid()
    for bend in rule.bends():
        fits = fits & ((abs(bend) <= _LARGEST_BOUND) | (abs(bend) == np.inf))
    return fits


def _of_rule(scope: Scope) -> tuple[Array, Rough, Array]:
    """The rule's finite bends; the zeros of P between them; and whether the likelihood has a long tail."""
    xp, rule, zero = array_module(scope), scope.rule, 0 * scope.z[:1]
    if rule is None:
        return zero, Rough(0, 0, 1e9), np.False_
    bends = xp.stack(xp.broadcast_arrays(*(xp.asarray(bend, zero.dtype) for bend in rule.bends())))
    finite = xp.where(xp.isfinite(bends), bends, 0)
    every = xp.append(finite, zero)
    if not rule.is_interval:
        # A weight moves the zeros of P away from the middle of a gap.
        height = pole_between(every.min(), every.max())[1]
        return every, Rough(every.min() - 3, every.max() + 3, height), np.True_
    # Only between two tails does the adjusted likelihood fall as fast as a bell on both sides.
    has_gap = (scope.selected != rule.inside) & xp.isfinite(bends).all(0)
    centre, height = pole_between(*finite)
    height = xp.where(has_gap & (height > 0), height, 1e9).min()
    return every, Rough(centre.min(), centre.max(), height), ~has_gap.all()


def _mass_reach(prior: Prior, pieces: Pieces, slope: Array) -> Array:
    """How far from its centre each piece has mass, if it is tilted by a log likelihood with this slope."""
    xp, scale, distance = array_module(pieces.scale), pieces.scale, slope + abs(pieces.loc)
    if isinstance(prior.family, NormalMixture):
        return scale * xp.sqrt(bell_reach(scale) ** 2 + (distance * scale / (1 + scale**2)) ** 2)
    # As for `bell_reach`: x² exp(-x) / 2 falls to that size.
    return by_precision(scale, 29, 19) * scale + distance * xp.minimum(scale, 1)


def _compiled_panels(prior: Prior, mirrored: bool) -> int:
    """Enough for the promised range if all pieces have one centre, and for a few narrow ones elsewhere."""
    return 22 if mirrored else 40 + 2 * min(prior.piece_count(), 8)


def shared_nodes(prior: Prior, scope: Scope, mirrored: bool) -> Nodes:
    """Nodes for a prior that `can_share`. If `mirrored`, z is positive and each node stands for t and -t."""
    xp, family, (rule, selected, z, se) = array_module((prior, scope)), prior.family, scope
    rungs = 2 + int(min(math.log(se[1] / se[0]), 10) / 0.25) if xp is np else 5
    pieces = prior.pieces_at(se[0] * (se[1] / se[0]) ** constant(np.linspace(0, 1, rungs), se))
    loc, scale = xp.broadcast_arrays(pieces.loc, pieces.scale)
    is_point, is_normal, sds = scale[:, 0] == 0, isinstance(family, NormalMixture), bell_reach(z)
    bends, poles, has_tails = _of_rule(scope)

    # The log likelihood's steepest slopes at zero, downward and upward. Dividing by P can add as much as a
    # bound, but under a two-sided threshold that only draws a selected row towards zero.
    extra = 1 + xp.where(mirrored & selected, 0, abs(bends).max())
    slopes = [xp.maximum(-z[0], 0) + extra, xp.maximum(z[1], 0) + extra]
    # Within the core a likelihood bends like a bell. Beyond it, its log is all but straight.
    core = xp.minimum(z[0], bends.min()) - sds, xp.maximum(z[1], bends.max()) + sds
    if fades := rule is not None and rule.intervals() is None:
        # Where a weight fades smoothly, the likelihood may keep its slope, and only the prior resists.
        for side, end in enumerate((-LARGEST_Z, LARGEST_Z)):
            if not selected or np.min(rule.log_weight(np.array(end))) < -1:
                slopes[side] = slopes[side] * (1 + scale**2)
        core = -np.inf, np.inf
    down, up = (xp.where(has_tails, _mass_reach(prior, pieces, slope), 0) for slope in slopes)
    span = xp.minimum(core[0], (loc - down).min()), xp.maximum(core[1], (loc + up).max())

    # Times a unit bell, a normal piece has this width, and moves by its square times the slope. A piece
    # with heavier tails may move twice as far before it flattens.
    width = scale / xp.sqrt(1 + scale**2)
    down, up = (sds * scale + (1 if is_normal else 2) * width**2 * (slope + abs(loc)) for slope in slopes)
    start = xp.maximum(loc - down, xp.minimum(span[0], loc - sds * width))
    stop = xp.minimum(loc + up, xp.maximum(span[1], loc + sds * width))
    lower, upper = (
        (start.min(), stop.max())
        if is_normal
        else (xp.minimum(start.min(), span[0]), xp.maximum(stop.max(), span[1]))
    )
    height = BELL_HEIGHT * scale / xp.sqrt(1 + xp.minimum(scale, 1 / xp.maximum(scale, 1)) ** 2)
    if isinstance(family, StudentT):
        height = width * xp.sqrt(xp.minimum(family.df, 1))  # its poles are at ± i scale √df
    if has_kinks := isinstance(family, LaplaceMixture):
        start, stop, height = loc, loc, 2 * width  # an exponential is steep only while it has mass left
    height = xp.where(is_point[:, None], 1e9, height)
    # Each stretch covers a piece from one rung of se to the next.
    between_rungs = Rough(
        xp.minimum(start[:, 1:], start[:, :-1]),
        xp.maximum(stop[:, 1:], stop[:, :-1]),
        xp.minimum(height[:, 1:], height[:, :-1]),
    )
    lower, upper = xp.minimum(lower, -1e-3), xp.maximum(upper, 1e-3)
    rough = [
        between_rungs,
        poles,
        Rough(xp.maximum(core[0], lower), xp.minimum(core[1], upper), 0.85 * BELL_HEIGHT),
    ]
    panels = None if xp is np else _compiled_panels(prior, mirrored)
    edges, needed = panel_edges(rough, None if mirrored else lower, upper, panels)
    if has_kinks and not mirrored:
        edges = xp.sort(xp.append(edges, loc[::2, 0]))
    t, widths = nodes_between(edges)
    points = np.arange(len(loc))
    if xp is np:
        t, widths, points = t[widths > 0], widths[widths > 0], points[is_point]
    holds = (
        (needed <= (panels or _MOST_PANELS // (1 + mirrored)))
        & (se[1] <= _WIDEST_SE_RATIO * se[0])
        & ~((is_point | has_kinks) & (loc[:, 0] != loc[:, -1])).any()
        & (~has_tails | (is_normal if fades else can_share(prior, with_tails=True)))
        & prior.is_valid()
    )
    return Nodes(xp.concatenate([t, loc[points, 0]]), widths, points, holds)

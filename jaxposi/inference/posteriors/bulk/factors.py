"""The posterior on shared nodes. With t = β / se, its mass on node t is proportional to

    π(t | se) × exp(-(z - t)² / 2) × 1 / P(t | rule),

with 1 - P for a row that was not selected, and no P under the random kind. Each factor is worked out
once for each se, z or rule, and a sum over the nodes is then a matrix product.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxposi.inference.kernel.shared_nodes import Nodes, bell_reach, can_share, prior_reach, shared_nodes
from jaxposi.inference.kernel.tilts import pole_between
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, TwoSided
from jaxposi.numerics.panel_rules import Rough
from jaxposi.numerics.precision import Array
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows

# The promised range of z and of a rule's bounds, with a margin. Rows beyond it get nodes of their own.
LARGEST_Z, LARGEST_BOUND = 41.0, 12.0
# Half of the promised error in a mean or a standard deviation. The nodes themselves use under 1e-8.
TOLERANCE = 5e-8
# Factors are scaled to at most 1, so a sum above this lost nothing that matters to underflow.
LEAST_SUM = 1e-280
# Past these, laying out the factors would take longer than the general kernel's table.
_MOST_PANELS, _WIDEST_SE_RATIO = 80, 1e4
# A rule's own function may return -inf, and a prior may vanish. Their stand-in can be subtracted.
_LOG_ZERO = -1e6


class _LogChance(RowJob):
    def core(self, rows: tuple[Rule, Array, Array], shared: Any) -> Array:
        rule, t, selected = rows
        return -rule.log_likelihood(t, t, selected > 0)

    def fanout(self, shared: Any) -> int:
        return 16


class Factors(NamedTuple):
    prior: Prior
    nodes: Nodes

    def log_prior(self, se: np.ndarray) -> np.ndarray:
        """The log of the prior's mass on each node: shape (len(se), nodes)."""
        t, widths, points, _ = self.nodes
        on_line = self.prior.log_density_at(t[None, : len(widths)], se[:, None]) + np.log(widths)
        on_points = np.log(self.prior.pieces(se).weight[points].T)
        return np.maximum(np.hstack([on_line, np.broadcast_to(on_points, (len(se), len(points)))]), _LOG_ZERO)

    def log_adjustment(self, rule: Rule | None, selected: bool) -> np.ndarray:
        """`-log P` or `-log(1 - P)` on each node, for a rule whose parameters are columns or numbers."""
        t = self.nodes.t[None]
        if rule is None:
            return np.zeros_like(t)
        if not rule.is_interval:
            return -map_rows(_LogChance(), (rule, t, float(selected)))
        t = np.broadcast_to(t, np.broadcast_shapes(t.shape, *map(np.shape, rule.bounds())))
        return -(rule.log_probability(t) if selected else rule.log_complement(t))


def is_even(prior: Prior, rule: Rule | None) -> bool:
    """Whether changing the sign of z changes that of the effect, and nothing else."""
    return (rule is None or type(rule) is TwoSided) and bool(prior.is_symmetric())


def is_in_range(rule: Rule | None) -> Array:
    """Whether the rule is valid, and bends only where the shared nodes can follow it."""
    if rule is None:
        return np.True_
    fits = rule.is_valid()
    for bend in rule.bends():
        fits = fits & ((np.abs(bend) <= LARGEST_BOUND) | np.isinf(bend))
    return fits


def factors_for(
    prior: Prior, rule: Rule | None, selected: bool, z: np.ndarray, se: np.ndarray
) -> Factors | None:
    """Nodes for rows on one side of these rules, within the range of this z and se; or None."""
    low, high, reach = z.min(), z.max(), bell_reach(z)
    poles, has_tails, furthest = Rough(*np.empty((3, 0))), False, 0.0
    if rule is not None:
        bends = np.array(np.broadcast_arrays(*rule.bends()))
        finite = np.append(bends[np.isfinite(bends)], 0)
        low, high, furthest = min(low, finite.min()), max(high, finite.max()), np.abs(finite).max()
        if not rule.is_interval:
            # A weight moves the zeros of P away from the middle of a gap.
            poles = poles.join(
                finite.min() - 3, finite.max() + 3, pole_between(finite.min(), finite.max())[1]
            )
        elif selected != rule.inside and (is_gap := np.isfinite(bends).all(0)).any():
            centre, height = pole_between(*(bend[is_gap] for bend in bends))
            poles = poles.join(centre.min(), centre.max(), height.min())
        # Only between two tails does the adjusted likelihood fall as fast as a bell on both sides.
        has_tails = not (rule.is_interval and selected != rule.inside and np.isfinite(bends).all())
    if not can_share(prior, has_tails) or se.max() > _WIDEST_SE_RATIO * se.min():
        return None

    # Dividing by P can steepen the likelihood by as much as a bound. Under a two-sided threshold, that
    # only draws a selected row towards zero.
    is_inward = selected and is_even(prior, rule)
    pull = list(np.maximum([-z.min(), z.max()], 0) + 1 + (0 if is_inward else furthest))
    span = low - reach, high + reach
    ladder = np.geomspace(se.min(), se.max(), 2 + int(math.log(se.max() / se.min()) / math.log(1.3)))
    if rule is not None and rule.intervals() is None:
        if not isinstance(prior.family, NormalMixture):
            return None
        # Where a weight fades smoothly, the likelihood may keep its slope, and only the prior resists.
        for side, end in enumerate((-LARGEST_Z, LARGEST_Z)):
            if not selected or np.min(rule.log_weight(np.array(end))) < -1:
                pull[side] = pull[side] * (1 + prior.pieces_at(ladder).scale ** 2)
        span = -np.inf, np.inf
    elif has_tails:
        first, last = (prior_reach(prior, ladder, pull[side], noise=0.0)[side] for side in (0, 1))
        span = min(span[0], first.min()), max(span[1], last.max())
    nodes = shared_nodes(prior, ladder, (pull[0], pull[1]), span, poles, _MOST_PANELS)
    return Factors(prior, nodes) if nodes.holds else None

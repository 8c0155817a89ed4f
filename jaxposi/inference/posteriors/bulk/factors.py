"""The posterior on shared nodes. With t = β / se, its mass on node t is proportional to

    π(t | se) × exp(z t) × exp(-t² / 2) / P(t | rule),

with 1 - P for a row that was not selected, and no P under the random kind. Each factor is worked out
once for each se, z or rule, and a sum over the nodes is then a matrix product.
"""

import math
from typing import Any

import jax
import numpy as np

from jaxposi.inference.posteriors.bulk.nodes import Nodes, Scope
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows

# A prior may vanish. In place of its log there, this can be subtracted.
_LOG_ZERO = -1e6


def tolerance(like: Array) -> float:
    """A quarter of the promised error: an estimate of it can be short by half, and the nodes add theirs."""
    return by_precision(like, 2.5e-8, 2.5e-5)


def least_sum(like: Array) -> float:
    """A sum of products of `scaled` factors that is above this lost nothing that matters to underflow."""
    return by_precision(like, 1e-280, 1e-26)


def scaled(exponent: Array, axis: int | tuple[int, ...]) -> Array:
    """`exp`, scaled to a maximum of 1 along an axis. Subnormal numbers would slow a product."""
    xp, lowest = array_module(exponent), math.log(least_sum(exponent)) - by_precision(exponent, 45, 25)
    return xp.exp(xp.maximum(exponent - frozen(exponent).max(axis, keepdims=True), lowest))


def log_prior(prior: Prior, nodes: Nodes, se: Array, mirrored: bool) -> Array:
    """The log of the prior's mass on each node: shape (len(se), nodes)."""
    xp, (t, widths, points, _), pieces = array_module((prior, nodes, se)), nodes, prior.pieces(se)
    on_line = prior.log_density_at(t[None, : len(widths)], se[:, None]) + xp.log(widths)
    weight, is_point = pieces.weight[points].T / (1 + mirrored), (pieces.scale == 0)[points].T
    on_points = xp.where(is_point & (weight > 0), xp.log(xp.where(weight > 0, weight, 1)), _LOG_ZERO)
    return xp.maximum(xp.hstack([on_line, xp.broadcast_to(on_points, (len(se), len(points)))]), _LOG_ZERO)


class _RuleFactor(RowJob):
    def core(self, rows: tuple[Rule, Array, Array], shared: Any) -> Array:
        rule, t, selected = rows
        return rule.log_likelihood(0.0, t, selected > 0)

    def fanout(self, shared: Any) -> int:
        return 16


def log_rule(scope: Scope, nodes: Nodes) -> Array:
    """The log of the last factor on each node: shape (rules, nodes)."""
    rule, t = scope.rule, nodes.t[None]
    if rule is None:
        return -t * t / 2
    if not rule.is_interval:
        return map_rows(_RuleFactor(), (rule, t, float(scope.selected)))
    t = array_module(t).broadcast_to(t, np.broadcast_shapes(t.shape, *map(np.shape, jax.tree.leaves(rule))))
    return rule.log_likelihood(0.0, t, scope.selected)

"""The risks of very many thresholds, interpolated from a sweep at a few."""

import math

import jax
import numpy as np

from jaxposi.inference.risks.sweep import Layout, sweep_rules
from jaxposi.inference.risks.terms import Terms
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import chebyshev
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen

# Sixteen points hold the risk to about 1e-9 on a panel this wide. A compiled program has six panels.
_POINTS, _WIDTH, _COMPILED_PANELS = 16, 1.5, 6
# Rarer thresholds are left out, so that they do not stretch the panels.
_LARGEST = 10.0


def is_worth_interpolating(rule: Rule) -> bool:
    """Whether one parameter varies, and has a good many more values than the panels have points."""
    sizes = [leaf.size for leaf in jax.tree.leaves(rule) if leaf.size > 1]
    return len(sizes) == 1 and sizes[0] > 1.5 * _POINTS * _COMPILED_PANELS


def _edges(cuts: Array, fits: Array) -> Array:
    xp = array_module(cuts)
    low, high = (side * frozen(xp.where(fits, side * cuts, _LARGEST).min()) for side in (1, -1))
    high = xp.maximum(high, low + 1e-2)
    count = math.ceil((high - low) / _WIDTH) if xp is np else _COMPILED_PANELS
    edges = low + (high - low) * xp.arange(count + 1, dtype=cuts.dtype) / count
    # The false sign rate has a kink where a one-sided threshold is zero.
    return xp.where((abs(edges) == abs(edges).min()) & (edges > low) & (edges < edges[-1]), 0, edges)


def _allowed_errors(found: Terms, largest: Terms) -> Array:
    """A loss's error counts against its value, or against a small share of the largest in its panel."""
    xp, like = array_module(found), found.if_dropped
    share, one = by_precision(like, 0.01, 0.1), xp.ones_like(like)
    rate_matters = found.log_false_sign > math.log(by_precision(like, 1e-12, 1e-6))
    sizes = Terms(
        one,
        abs(found.if_dropped) + share * largest.if_dropped,
        abs(found.if_selected) + share * largest.if_selected,
        xp.where(rate_matters, 3, 1e4) * one,
        one,
    )
    return by_precision(like, 1e-8, 3e-5) * xp.stack(sizes)


def interpolate_rules(layout: Layout, rule: Rule, prior: Prior, se: Array, loss: Loss) -> tuple[Terms, Array]:
    """What `sweep_rules` gives, for a rule that `is_worth_interpolating`."""
    xp = array_module((rule, prior, se, loss))
    cuts = xp.asarray(max(jax.tree.leaves(rule), key=np.size))
    fits = abs(cuts) <= _LARGEST
    edges = _edges(cuts, fits)
    points = chebyshev.points_between(edges[:-1], edges[1:], _POINTS)
    # An infinite threshold is common, so it is swept too. Appending it fails to compile for CUDA in JAX 0.10.
    swept = xp.pad(points.ravel(), (0, 1), constant_values=np.inf)
    terms, served = sweep_rules(
        layout, jax.tree.map(lambda leaf: swept if leaf.size > 1 else leaf, rule), prior, se, loss
    )

    is_served = served[:-1].reshape(points.shape).all(1)
    values = xp.where(is_served[None, :, None], xp.stack(terms)[:, :-1].reshape(-1, *points.shape), 0)
    found, errors, panel = chebyshev.interpolate_panels(edges, values, xp.where(fits, cuts, edges[0]))
    allowed = _allowed_errors(Terms(*found), Terms(*abs(values).max(2)[:, panel]))
    is_accurate = fits & is_served[panel] & (errors <= allowed).all(0)
    results = Terms(
        *(xp.where(cuts == np.inf, exact[-1], own) for exact, own in zip(terms, found, strict=True))
    )
    return results, xp.where(cuts == np.inf, served[-1], is_accurate) & rule.is_valid()

"""Rows with their own standard errors, each under many rules: one matrix product for each moment."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial.chebyshev import chebvander

from jaxposi.inference.posteriors.bulk.factors import least_sum, log_prior, log_rule, scaled, tolerance
from jaxposi.inference.posteriors.bulk.nodes import LARGEST_Z, Nodes, Scope, is_in_range, shared_nodes
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, is_usable
from jaxposi.numerics import chebyshev
from jaxposi.numerics.loops import map_lines
from jaxposi.numerics.moments import divide_or_zero
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen, is_on_cpu, product
from jaxposi.numerics.rows.tiles import fill_in_steps, select_rows
from jaxposi.numerics.threads import in_threads

# A block of this many pairs stays in a core's cache. The second number fills an accelerator.
_PAIRS_AT_ONCE, _PAIRS_ON_ACCELERATOR = 2**16, 2**23
_SE_POINTS = 14


class _Side(NamedTuple):
    """The rules' factor, for the pairs that were selected or for the rest. The rules come in groups."""

    nodes: Nodes
    common: Array  # (groups, 1, nodes): the log of what a group has in common, which the rows' factor takes
    by_rule: Array  # (3, groups, nodes, rules): the rest, times the powers of t


def _side(prior: Prior, scope: Scope, mirrored: bool, groups: int) -> _Side | None:
    """NumPy gives None if the nodes do not hold. JAX gives zeros, since a NaN would spoil a gradient."""
    xp, nodes = array_module(scope), shared_nodes(frozen(prior), scope, mirrored)
    if xp is np and not nodes.holds:
        return None
    nodes = nodes._replace(t=xp.where(nodes.holds, nodes.t, 0), widths=xp.where(nodes.holds, nodes.widths, 1))
    exponent = log_rule(scope, nodes).reshape(groups, -1, len(nodes.t))
    common = xp.nan_to_num(exponent[:, exponent.shape[1] // 2, None], posinf=0)
    by_rule = scaled(exponent - common, 2)
    holds = nodes.holds & (by_rule == by_rule).all(2, keepdims=True)
    by_rule = xp.where(holds, by_rule, 0).transpose(0, 2, 1)
    return _Side(nodes, common, xp.stack([by_rule * nodes.t[:, None] ** power for power in range(3)]))


def _moments(side: _Side, z: Array, of_prior: Array, mirrored: bool) -> tuple[Array, Array, Array]:
    """On the z scale, of shape (groups, rows, rules); and which of them are accurate."""
    xp, tilt = array_module(z), (abs(z) if mirrored else z)[:, None] * side.nodes.t
    even = odd = scaled(of_prior + tilt + side.common, 2)
    if mirrored:
        behind = xp.exp(xp.maximum(-2 * tilt, -40))
        even, odd = even * (1 + behind), even * ((1 - behind) * xp.sign(z)[:, None])
    mass, first, second = map(product, (even, odd, even), side.by_rule)
    has_mass = mass > least_sum(z)
    inverse = divide_or_zero(1.0, mass * has_mass)
    mean, square = first * inverse, second * inverse
    var = square - mean * mean
    # A variance is off by a few roundings of the second moment. In float32, errors are relative to the mean.
    error = 4 * np.finfo(z.dtype).eps / tolerance(z) * square
    return mean, var, has_mass & (var * by_precision(z, 1, xp.maximum(square, 1)) >= error * error)


def _prepare(b: Array, se: Array, rule: Rule) -> tuple[Array, Array, Rule, Array]:
    """The rows' z, and which are in range; then the same of the rules, with good ones in the gaps."""
    xp, z, fits = array_module(b), b / se, is_in_range(rule)
    rule = select_rows(rule, lambda leaf: xp.where(fits, leaf, leaf[fits.argmax()]))
    return z, is_usable(se) & (abs(z) <= LARGEST_Z), rule, fits


def _scope(rule: Rule, selected: Array, z: Array, se: Array, chosen: Array, mirrored: bool) -> Scope:
    xp = array_module(z)
    z, se = (
        xp.stack([x.min(initial=np.inf, where=chosen), x.max(initial=-np.inf, where=chosen)])
        for x in (abs(z) if mirrored else z, se)
    )
    return Scope(select_rows(rule, lambda leaf: leaf[:, None]), selected, z, se)


def _interpolated(exact: Callable[[np.ndarray], np.ndarray], ends: np.ndarray) -> Callable | None:
    """A function of se, by polynomials in log se. Its cost no longer grows with the prior's pieces."""
    low, high = np.log(ends)
    for width in (0.5, 0.12):
        edges = np.linspace(low, high + 1e-9, 2 + int((high - low) / width))
        points = chebyshev.points_between(edges[:-1], edges[1:], _SE_POINTS)
        series = chebyshev.series_through(exact(np.exp(points.ravel())).T.reshape(-1, *points.shape))
        if chebyshev.error_of(series).max() <= tolerance(series):
            break
    else:
        return None

    def evaluate(se: np.ndarray) -> np.ndarray:
        position = np.clip((np.log(se) - low) / (edges[1] - low), 0, len(points) - 1e-12)
        basis = np.zeros((len(se), *points.shape))
        basis[np.arange(len(se)), position.astype(int)] = chebvander(2 * (position % 1) - 1, _SE_POINTS - 1)
        return basis.reshape(len(se), -1) @ series.reshape(len(series), -1).T

    return evaluate


def numpy_sweep(
    b: np.ndarray, se: np.ndarray, rule: Rule, prior: Prior, mirrored: bool
) -> tuple[Array, Array]:
    """Means and variances of shape (rows, rules), for vectors of each. Both are NaN where not served."""
    z, is_served, rule, fits = _prepare(b, se, rule)
    mean, var = np.full((2, len(z), len(fits)), np.nan)
    if not (is_served.any() and fits.any()):
        return mean, var
    # Rows of like size are selected by like rules, so that a block needs each side for few of them.
    rows = np.flatnonzero(is_served)[np.argsort(abs(z[is_served]))]
    blocks = np.array_split(rows, math.ceil(len(rows) / max(32, _PAIRS_AT_ONCE // max(len(fits), 256))))
    counts = np.concatenate([np.count_nonzero(rule.contains(z[block, None]), axis=1) for block in blocks])
    sides = []
    for selected, chosen in ((np.True_, counts > 0), (np.False_, counts < len(fits))):
        scope = _scope(rule, selected, z[rows], se[rows], chosen, mirrored)
        if chosen.any() and (side := _side(prior, scope, mirrored, groups=1)):
            exact = functools.partial(log_prior, prior, side.nodes, mirrored=mirrored)
            sides.append((selected, side, _interpolated(exact, scope.se) or exact))

    def fill(block: np.ndarray) -> None:
        is_selected, unit = rule.contains(z[block, None]), se[block, None]
        own_mean, own_var = np.full((2, *is_selected.shape), np.nan)
        with np.errstate(all="ignore"):
            for selected, side, of_prior in sides:
                wanted = (is_selected == selected) & fits
                if len(used := np.flatnonzero(wanted.any(0))):
                    rules = slice(used[0], used[-1] + 1)
                    side = side._replace(by_rule=side.by_rule[..., rules])
                    *found, (is_accurate,) = _moments(side, z[block], of_prior(se[block]), mirrored)
                    for own, (values,) in zip((own_mean, own_var), found, strict=True):
                        np.copyto(own[:, rules], values, where=wanted[:, rules] & is_accurate)
        mean[block], var[block] = own_mean * unit, own_var * unit**2

    in_threads(fill, blocks)
    return mean, var


def compiled_sweep(b: Array, se: Array, rule: Rule, prior: Prior, mirrored: bool) -> tuple[Array, Array]:
    """The same, with both sides worked out for every pair."""
    z, is_served, rule, fits = _prepare(b, se, rule)
    # Only neighbouring rules differ by a factor that float32 can hold.
    count, key = len(fits), next(leaf for leaf in jax.tree.leaves(rule) if leaf.ndim)
    groups, order = by_precision(z, 1, min(8, count // 4)), jnp.argsort(key)
    grouped = select_rows(rule, lambda leaf: jnp.pad(leaf[order], (0, -count % groups), mode="edge"))
    outcomes, places = jnp.array([False, True]), jnp.argsort(order)

    def build(selected: Array) -> _Side | None:
        chosen = is_served & (rule.contains(z[:, None]) == selected).any(1)
        return _side(prior, _scope(grouped, selected, z, se, chosen, mirrored), mirrored, groups)

    sides = map_lines(build, outcomes)
    tile = min(len(z), max(32, (_PAIRS_AT_ONCE if is_on_cpu() else _PAIRS_ON_ACCELERATOR) // max(count, 256)))

    rows = jnp.where(is_served, z, 0), jnp.where(is_served, se, 1), is_served

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def run(start: Array) -> tuple[Array, Array]:
        own_z, own_se, own_served = (lax.dynamic_slice_in_dim(x, start // count, tile) for x in rows)
        found = map_lines(
            lambda side: _moments(side, own_z, log_prior(prior, side.nodes, own_se, mirrored), mirrored),
            sides,
        )
        sided = [x.transpose(0, 2, 1, 3).reshape(2, tile, -1)[:, :, places] for x in found]
        mean, var, is_accurate = (jnp.where(rule.contains(own_z[:, None]), x[1], x[0]) for x in sided)
        holds, unit = is_accurate & own_served[:, None] & fits, own_se[:, None]
        return jnp.where(holds, mean * unit, np.nan).ravel(), jnp.where(holds, var * unit**2, np.nan).ravel()

    return fill_in_steps(run, len(z) * count, tile * count)

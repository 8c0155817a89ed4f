"""Sends each risk to the shared nodes if they can serve it, and otherwise to nodes of its own."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.kernel.row_priors import map_with_prior
from jaxposi.inference.kernel.shared_nodes import can_share
from jaxposi.inference.risks.by_row import RiskJob, Setting
from jaxposi.inference.risks.interpolation import interpolate_rules, is_worth_interpolating
from jaxposi.inference.risks.sweep import Layout, sweep_rules
from jaxposi.inference.risks.terms import Terms
from jaxposi.model.families import LaplaceMixture
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, TwoSided
from jaxposi.numerics.batches import any_in_batch, has_explicit_axes
from jaxposi.numerics.partials import fixed_on_failure
from jaxposi.numerics.precision import (
    Array,
    array_module,
    broadcast_shape,
    call_in_precision,
    is_known_true,
    runs_on_numpy,
    standard_promotion,
    to_working,
    uses_jax,
    working_dtype,
)
from jaxposi.numerics.rows.sharding import find_layout
from jaxposi.numerics.threads import numpy_as_engine

# Past these counts of standard errors, of rows, and of rows that are not interpolated, a table of
# `RiskJob` is quicker than the sweeps.
_MOST_GROUPS, _MOST_ROWS, _MOST_SWEPT = 256, 2**21, 2**13
_RULES_AT_ONCE = 512
# On explicit mesh axes a sweep runs `on_every_device`, where a derivative holds the whole Jacobian.
MOST_ON_EVERY_DEVICE = 1024
# The most panels in t on each side of zero, and in the gap. NumPy uses only as many as it needs. A
# compiled program has one size, which holds scales up to about 3 standard errors.
_PANELS_ON_NUMPY, _PANELS_FOR_FEW_PIECES, _PANELS_FOR_MANY_PIECES = (80, 80), (12, 14), (18, 14)


def _directions(rule: Rule) -> tuple[int, ...]:
    """The tails that the rule selects. A bound that is a plain infinity has no tail."""
    ends = zip((-1, 1), rule.bounds(), strict=True)
    return tuple(sign for sign, end in ends if not (type(end) is float and end == sign * np.inf))


def _group_on_numpy(layout: Layout, rule: Rule, prior: Prior, se: Array, loss: Loss) -> tuple[Terms, Array]:
    """One standard error's risks. Those that fail are tried again, in narrower bands and on finer nodes."""
    size = max(leaf.size for leaf in jax.tree.leaves(rule))
    terms, served = np.full((len(Terms._fields), size), np.nan), np.zeros(size, bool)
    if not (0 < se < np.inf and prior.is_valid()):
        return Terms(*terms), ~served
    if is_worth_interpolating(rule):
        terms[:], served[:] = interpolate_rules(layout, rule, prior, se, loss)
    is_bad = np.broadcast_to(~rule.is_valid(), size)
    lower, upper = (np.clip(end, -100, 100) for end in rule.bounds())
    length = np.broadcast_to(upper - lower, size)
    for band_width, fineness in ((np.inf, 1), (8, 2.5)):
        if not 0 < len(left := np.flatnonzero(~served & ~is_bad)) <= _MOST_SWEPT:
            break
        bands = length[left] // band_width
        for chosen in (left[bands == band] for band in np.unique(bands)):
            for start in range(0, len(chosen), _RULES_AT_ONCE):
                rows = chosen[start : start + _RULES_AT_ONCE]
                some = jax.tree.map(lambda leaf, rows=rows: leaf[rows] if leaf.size > 1 else leaf, rule)
                terms[:, rows], served[rows] = sweep_rules(
                    layout._replace(fineness=fineness), some, prior, se, loss
                )
    return Terms(*np.where(is_bad, np.nan, terms)), served | is_bad


def _group_on_jax(layout: Layout, rule: Rule, prior: Prior, se: Array, loss: Loss) -> tuple[Terms, Array]:
    is_usable = (se > 0) & (se < np.inf)
    run = interpolate_rules if is_worth_interpolating(rule) else sweep_rules
    terms, served = run(layout, rule, prior, jnp.where(is_usable, se, 1), loss)
    is_bad = ~is_usable | ~rule.is_valid()
    return Terms(*(jnp.where(is_bad, jnp.nan, field) for field in terms)), served | is_bad


def _by_groups(layout: Layout, setting: Setting, prior: Prior) -> tuple[Terms, Array]:
    """A sweep for each entry of `se` and of the prior's row parameters."""
    xp, own = array_module((setting, prior)), (setting.se, *prior.row_parameters())
    shape = broadcast_shape(rule=setting.rule, own=own)
    of_own = np.broadcast_shapes(broadcast_shape(own=own), (1,) * len(shape))
    order = sorted(range(len(shape)), key=lambda axis: of_own[axis] == 1)
    count = math.prod(of_own)

    def by_group(leaf: Array, full: tuple[int, ...]) -> Array:
        return xp.broadcast_to(leaf, full).transpose(order).reshape(count, -1)

    rules = jax.tree.map(lambda leaf: by_group(leaf, shape if leaf.size > 1 else of_own), setting.rule)
    groups = rules, [by_group(leaf, of_own)[:, 0] for leaf in own]

    def run(group: tuple[Rule, list[Array]]) -> tuple[Terms, Array]:
        rule, (se, *parameters) = group
        one = _group_on_jax if xp is jnp else _group_on_numpy
        return one(layout, rule, prior.with_row_parameters(*parameters), se, setting.loss)

    if xp is jnp and count > 1:
        results = lax.map(run, groups)
    else:
        each = [run(jax.tree.map(operator.itemgetter(index), groups)) for index in range(count)]
        results = jax.tree.map(lambda *leaves: xp.stack(leaves), *each)
    grouped, back = [shape[axis] for axis in order], np.argsort(order).tolist()
    return jax.tree.map(lambda leaf: leaf.reshape(grouped).transpose(back), results)


@functools.partial(jax.jit, static_argnums=0)
def _by_groups_compiled(layout: Layout, setting: Setting, prior: Prior) -> tuple[Terms, Array]:
    return fixed_on_failure(standard_promotion()(functools.partial(_by_groups, layout)), setting, prior)


def _plan(is_adjusted: bool, setting: Setting, prior: Prior, on_numpy: bool) -> Layout | None:
    """The layout of the sweeps, or None if they would not help."""
    rule, own = setting.rule, (setting.se, *prior.row_parameters())
    size, groups = math.prod(broadcast_shape(rule=rule, own=own)), math.prod(broadcast_shape(own=own))
    if not (rule.is_interval and not rule.inside and _directions(rule) and jax.tree.leaves(rule)):
        return None
    if not can_share(prior, with_tails=True) or not 0 < size <= _MOST_ROWS or groups > _MOST_GROUPS:
        return None
    is_centred = type(rule) is TwoSided
    facts = is_adjusted, _directions(rule), is_centred, is_centred and prior.is_symmetric() is np.True_
    if on_numpy:
        return Layout(*facts, _PANELS_ON_NUMPY)
    # Nodes stay put in a derivative, so a kink must too.
    if isinstance(prior.family, LaplaceMixture) and prior.is_symmetric() is not np.True_:
        return None
    if has_explicit_axes((setting, prior)) and size > MOST_ON_EVERY_DEVICE:
        return None
    varying = sum(leaf.size > 1 for leaf in jax.tree.leaves(rule))
    if find_layout(setting) is not None or (varying > 1 and size > groups * _RULES_AT_ONCE):
        return None
    return Layout(*facts, _PANELS_FOR_FEW_PIECES if prior.piece_count() < 4 else _PANELS_FOR_MANY_PIECES)


def risk_terms(is_adjusted: bool, setting: Setting, prior: Prior) -> Terms:
    """The risk's terms, in the shape that the rule, `se` and the prior's row parameters broadcast to."""
    inputs, job = (setting, prior), RiskJob(is_adjusted)
    layout = _plan(is_adjusted, setting, prior, runs_on_numpy(inputs))
    if layout is None:
        return map_with_prior(job, setting, prior)
    if runs_on_numpy(inputs):
        setting, prior = to_working(inputs, np.dtype(float))
        with numpy_as_engine():
            terms, served = _by_groups(layout, setting, prior)
        if served.all():
            return terms
        rest, own = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, served.shape)[~served] if leaf.size > 1 else leaf.reshape(()),
            (setting, prior.row_parameters()),
        )
        for field, exact in zip(
            terms, map_with_prior(job, rest, prior.with_row_parameters(*own)), strict=True
        ):
            field[~served] = exact
        return terms

    if not uses_jax(inputs):
        return call_in_precision(lambda *own: risk_terms(is_adjusted, *jax.device_put(own)), *inputs)
    setting, prior = to_working(inputs, working_dtype(inputs))
    terms, served = _by_groups_compiled(layout, setting, prior)
    by_row = functools.partial(map_with_prior, job, setting, prior)
    if not isinstance(served, jax.core.Tracer):
        return by_row() if is_known_true(~served) else terms
    return lax.cond(any_in_batch(~served.all()), by_row, lambda: terms)

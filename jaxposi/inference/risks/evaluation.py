"""Sends each risk to the shared nodes if they can serve it, and otherwise to nodes of its own."""

import functools
import math

import jax
import numpy as np
from jax import lax

from jaxposi.inference.kernel.row_priors import map_with_prior
from jaxposi.inference.risks.bands import Sweep, in_bands
from jaxposi.inference.risks.by_row import RiskJob, Setting
from jaxposi.inference.risks.fixed_kind import fixed_terms, widest_band
from jaxposi.inference.risks.mixture import Mixture
from jaxposi.inference.risks.random_kind import random_terms
from jaxposi.inference.risks.terms import Tails, Terms, floored_log
from jaxposi.model.families import LaplaceMixture, NormalMixture
from jaxposi.model.losses import Loss
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule, TwoSided, is_usable
from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.batches import has_explicit_axes
from jaxposi.numerics.loops import map_lines
from jaxposi.numerics.precision import (
    Array,
    array_module,
    by_precision,
    call_in_precision,
    frozen,
    standard_promotion,
    to_working,
    uses_jax,
)
from jaxposi.numerics.rows.host_tiles import pick_rows
from jaxposi.numerics.rows.sharding import find_layout
from jaxposi.numerics.threads import numpy_as_engine

# Past these counts of sweeps, of rows and of the prior's pieces, `RiskJob` takes less time or memory.
_MOST_SWEEPS, _MOST_ROWS, _MOST_PIECES = 512, 2**21, 200
# On explicit mesh axes a sweep runs `on_every_device`, where a derivative holds the whole Jacobian.
MOST_ON_EVERY_DEVICE = 1024


def _at_cuts(
    is_adjusted: bool, tails: Tails, cuts: Array, other: Array, mixture: Mixture, loss: Loss
) -> tuple[Terms, Array]:
    bounds = [cuts] if len(tails.signs) == 1 else [cuts, cuts if tails.is_centred else other + 0 * cuts]
    return (fixed_terms if is_adjusted else random_terms)(
        tails, array_module(cuts).stack(bounds), mixture, loss
    )


def _within_reach(mixture: Mixture, cuts: Array, other: Array) -> tuple[Array, Array, Array]:
    """Both bounds with finite numbers in place of infinite ones; and where nothing is selected."""
    xp = array_module(cuts)
    # No z lies this far beyond zero, or beyond a bound that it is known to have passed.
    far = frozen(2 * (abs(mixture.loc) + mixture.reach(9.0)).max())
    # Further out still, rounding blurs the likelihood. Only NumPy has another way to take such a bound.
    limit = np.inf if xp is np else far + by_precision(cuts, 1e5, 100)
    is_empty = (cuts >= limit) & (other >= limit)
    own, others = (frozen(xp.where(abs(x) < limit, abs(x), 0)) for x in (cuts, other))
    cuts = xp.where(abs(cuts) >= limit, xp.sign(frozen(cuts)) * (far + others), cuts)
    return cuts, xp.where(abs(other) < limit, other, xp.where(other < 0, -far, far + own.max())), is_empty


def _sweep(
    is_adjusted: bool, tails: Tails, bounds: list[Array], prior: Prior, se: Array, loss: Loss
) -> tuple[Terms, Array]:
    """The terms at one standard error, where only the first tail's bound varies; and which are accurate."""
    xp, usable = array_module(se), is_usable(se)
    cuts, other = bounds[0], bounds[-1] if tails.is_centred or len(bounds) == 1 else bounds[1][:1]
    is_bad = ~(usable & prior.is_valid() & (cuts >= (-other if len(bounds) == 2 else -np.inf)))
    mixture = Mixture.of(prior, xp.where(usable, se, 1))
    cuts, other, is_empty = _within_reach(mixture, cuts, other)
    evaluate = functools.partial(_at_cuts, is_adjusted, tails)
    sweep = Sweep(evaluate, widest_band(se) if is_adjusted else np.inf, loss.least_size)
    cuts = xp.where(is_bad | is_empty, np.nan, cuts)
    terms, is_accurate = in_bands(sweep, cuts, other[:1], mixture, loss)
    terms = terms._replace(if_dropped=xp.where(bounds[0] == -np.inf, 0, terms.if_dropped))

    if_all_dropped = (mixture.weights[0] * loss.if_dropped(*mixture.moments())[:, 0]).sum()
    if_empty = Terms(-np.inf, if_all_dropped, 0, floored_log(0 * frozen(if_all_dropped)), -np.inf)
    is_served = is_accurate | is_empty | is_bad
    is_nan = is_bad if xp is np else is_bad | ~is_served
    return Terms(
        *(xp.where(is_nan, np.nan, xp.where(is_empty, *pair)) for pair in zip(if_empty, terms, strict=True))
    ), is_served


def _bounds(rule: Rule) -> dict[int, Array]:
    """For the sign of each selected tail, its bound times that sign. The one that varies most is first."""
    pairs = zip((-1, 1), rule.bounds(), strict=True)
    bounds = {sign: sign * end for sign, end in pairs if not (type(end) is float and end == sign * np.inf)}
    return dict(sorted(bounds.items(), key=lambda pair: (-np.size(pair[1]), -pair[0])))


def _of_each_sweep(setting: Setting, prior: Prior) -> tuple[Array, ...]:
    """What a sweep holds fixed: se, the prior's row parameters, and a second bound."""
    other = [] if type(setting.rule) is TwoSided else list(_bounds(setting.rule).values())[1:]
    return setting.se, *prior.row_parameters(), *other


@standard_promotion()
def _sweeps(is_adjusted: bool, tails: Tails, setting: Setting, prior: Prior) -> tuple[Terms, Array]:
    xp, fixed = array_module(setting.se), _of_each_sweep(setting, prior)
    shape = broadcast_shape(rule=setting.rule, fixed=fixed)
    of_fixed = np.broadcast_shapes(*map(np.shape, fixed), (1,) * len(shape))
    order, count = sorted(range(len(shape)), key=lambda axis: of_fixed[axis] == 1), math.prod(of_fixed)

    def by_sweep(leaf: Array, full: tuple[int, ...]) -> Array:
        return xp.broadcast_to(xp.asarray(leaf, setting.se.dtype), full).transpose(order).reshape(count, -1)

    def run(sweep: tuple[list[Array], list[Array]]) -> tuple[Terms, Array]:
        bounds, (se, *parameters) = sweep
        return _sweep(is_adjusted, tails, bounds, prior.with_row_parameters(*parameters), se, setting.loss)

    sweeps = (
        [by_sweep(bound, shape) for bound in _bounds(setting.rule).values()],
        [by_sweep(leaf, of_fixed)[:, 0] for leaf in (setting.se, *prior.row_parameters())],
    )
    if count == 1:
        results = run(([bound[0] for bound in sweeps[0]], [leaf[0] for leaf in sweeps[1]]))
    else:
        results = map_lines(run, sweeps) if xp is np else lax.map(run, sweeps)
    grouped, back = [shape[axis] for axis in order], np.argsort(order).tolist()
    return jax.tree.map(lambda leaf: leaf.reshape(grouped).transpose(back), results)


_compiled_sweeps = jax.jit(_sweeps, static_argnums=(0, 1))


def _plan(is_adjusted: bool, setting: Setting, prior: Prior, on_numpy: bool) -> Tails | None:
    """The tails to sweep, or None if the shared nodes do not suit."""
    rule, family = setting.rule, type(prior.family)
    if not (rule.is_interval and not rule.inside and _bounds(rule)):
        return None
    if family not in (NormalMixture, LaplaceMixture) or prior.piece_count() > _MOST_PIECES:
        return None
    fixed, is_centred = _of_each_sweep(setting, prior), type(rule) is TwoSided
    size, is_even = math.prod(broadcast_shape(rule=rule, fixed=fixed)), prior.is_symmetric() is np.True_
    if not 0 < size <= _MOST_ROWS or math.prod(broadcast_shape(fixed=fixed)) > _MOST_SWEEPS:
        return None
    if not on_numpy:
        # Nodes stay put in a derivative, so a kink must too.
        has_moving_kinks = is_adjusted and family is LaplaceMixture and not is_even
        is_spread = has_explicit_axes((setting, prior)) and size > MOST_ON_EVERY_DEVICE
        if has_moving_kinks or is_spread or find_layout(setting) is not None:
            return None
    return Tails(tuple(_bounds(rule)), is_centred, is_centred and is_even)


def _is_a_dense_sweep(setting: Setting, prior: Prior) -> bool:
    """Whether only one bound varies, and so finely that interpolating it saves most of the rows."""
    varying = [leaf for leaf in jax.tree.leaves((setting, prior.row_parameters())) if leaf.size > 1]
    if not (
        len(varying) == 1 and setting.rule.is_interval and math.prod(broadcast_shape(rule=setting.rule)) > 1
    ):
        return False
    cuts = varying[0][np.isfinite(varying[0])]
    # Interpolation takes about 8 points to a unit. `map_rows` has its own for far more rows.
    return 150 <= cuts.size <= 2**13 and np.ptp(cuts) <= cuts.size / 25


def _interpolated_rows(job: RiskJob, setting: Setting, prior: Prior) -> tuple[Terms, Array]:
    shape = broadcast_shape(setting=setting, prior=prior.row_parameters())

    def evaluate(cuts: np.ndarray) -> tuple[Terms, Array]:
        own = jax.tree.map(lambda leaf: cuts if leaf.size > 1 else leaf.reshape(()), setting)
        terms = Terms(*map(np.ravel, map_with_prior(job, own, prior)))
        return terms, np.isfinite(terms).all(0)

    cuts = max(jax.tree.leaves(setting.rule), key=np.size).ravel()
    found = in_bands(Sweep(evaluate, np.inf, setting.loss.least_size), cuts)
    return jax.tree.map(lambda leaf: leaf.reshape(shape), found)


def risk_terms(is_adjusted: bool, setting: Setting, prior: Prior) -> Terms:
    """The risk's terms, in the shape that the rule, `se` and the prior's row parameters broadcast to."""
    inputs, job = (setting, prior), RiskJob(is_adjusted)
    on_numpy = not uses_jax(inputs)
    tails = _plan(is_adjusted, setting, prior, on_numpy)
    if not on_numpy:
        if tails is None:
            return map_with_prior(job, setting, prior)
        return call_in_precision(functools.partial(_compiled_sweeps, is_adjusted, tails), *inputs)[0]

    setting, prior = to_working(inputs, np.dtype(float))
    with numpy_as_engine():
        if tails is not None:
            terms, is_served = _sweeps(is_adjusted, tails, setting, prior)
        elif _is_a_dense_sweep(setting, prior):
            terms, is_served = _interpolated_rows(job, setting, prior)
        else:
            return map_with_prior(job, setting, prior)
    if not is_served.all():
        chosen, shape = np.flatnonzero(~is_served), is_served.shape or (1,)
        rest, own = pick_rows((setting, prior.row_parameters()), shape, chosen)
        for field, exact in zip(
            terms, map_with_prior(job, rest, prior.with_row_parameters(*own)), strict=True
        ):
            field[~is_served] = exact
    return terms

"""The risks of one rule at many thresholds, worked out for a band of neighbouring thresholds at a time.

A band's thresholds share their nodes. If they are many, the risk is taken at Chebyshev points instead
and interpolated, on panels that narrow until the error is small. Ordinary thresholds are all one band.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxposi.inference.risks.terms import Terms
from jaxposi.numerics import chebyshev
from jaxposi.numerics.batches import any_in_batch
from jaxposi.numerics.partials import jvp_of_moving
from jaxposi.numerics.precision import (
    Array,
    array_module,
    by_precision,
    constant,
    frozen,
    is_on_cpu,
    standard_promotion,
)

# Under nine in ten random mixtures, this many points hold the risk to 1e-8 on a panel this wide.
_POINTS, _WIDTH, _PANELS = 24, 3.0, 3
# What does not settle on a panel this narrow is rounding.
_NARROWEST = 0.01
# Reverse mode needs a bound on the number of bands, which is the square of this.
_MOST_BANDS_ROOT = 16


class Sweep(NamedTuple):
    """`evaluate(thresholds, *parameters)` gives their terms, and which of those are accurate."""

    evaluate: Callable[..., tuple[Terms, Array]]
    widest: float  # how far apart those thresholds may be. It is at least the span of the panels
    least_loss: float


class _Progress(NamedTuple):
    frontier: Array  # the thresholds up to here are done
    width: Array  # of the next band's panels
    terms: Array
    is_accurate: Array


def _allowed_errors(values: Array, least_loss: float) -> Array:
    """For each term and panel. A loss's error counts against the least that it is there, or nearly."""
    xp, log_least = array_module(values), math.log(by_precision(values, 1e-12, 1e-6))
    smallest, largest = abs(values).min(2), abs(values).max(2)
    of_loss, of_log = Terms(*(smallest + by_precision(values, 0.01, 0.1) * largest)), Terms(*smallest)

    def unless_negligible(log: Array, least: float) -> Array:
        return xp.where(-log > least, 1 + log / 10, np.inf)

    sizes = Terms(
        unless_negligible(of_log.log_probability, 4 * log_least),
        of_loss.if_dropped,
        of_loss.if_selected + least_loss,
        2 * unless_negligible(of_log.log_false_sign, log_least),
        unless_negligible(of_log.log_counted, 4 * log_least),
    )
    return by_precision(values, 1e-8, 3e-5) * xp.stack(sizes)


def _interpolate(
    sweep: Sweep, parameters: tuple, cuts: Array, low: Array, high: Array, width: Array
) -> _Progress:
    """The terms at those of `cuts` that lie from `low` up to the first panel that is too wide."""
    xp = array_module(cuts)
    span = xp.maximum(high - low, width / 2 + 1e3 * np.finfo(cuts.dtype).eps * abs(low))
    count = min(math.ceil(span / width), _PANELS) if xp is np else _PANELS
    edges = low + span * constant(np.arange(count + 1) / count, cuts)
    # The false sign rate has a kink where a one-sided threshold is zero.
    inner = edges[1:-1]
    is_nearest = (abs(inner) == abs(inner).min(initial=np.inf)) & (low < 0) & (high > 0)
    edges = xp.concatenate([edges[:1], xp.where(is_nearest, 0, inner), xp.maximum(edges[-1:], high)])
    points = chebyshev.points_between(edges[:-1], edges[1:], _POINTS)
    terms, is_accurate = sweep.evaluate(points.ravel(), *parameters)
    values = xp.stack(terms).reshape(-1, *points.shape)
    series = chebyshev.series_through(values)

    allowed = _allowed_errors(frozen(values), sweep.least_loss)
    is_rough = (chebyshev.error_of(frozen(series)) > allowed).any(0)
    is_accurate = is_accurate.reshape(points.shape).all(1)
    is_retried = is_rough & is_accurate & (span > count * _NARROWEST)
    frontier = xp.where(is_retried, xp.nextafter(edges[:-1], -np.inf), high).min()
    found, panel = chebyshev.evaluate_panels(edges, series, cuts)
    width = xp.where(is_retried.any(), span / count / 3, xp.minimum(2 * width, _WIDTH))
    holds: Array = is_accurate & ~is_rough if xp is np else is_accurate
    return _Progress(frontier, width, found, holds[panel])


def _are_many(cuts: Array) -> bool:
    return len(cuts) > 1.5 * _POINTS * _PANELS


def _is_pending(progress: _Progress, cuts: Array) -> Array:
    return (cuts > progress.frontier) & (cuts < np.inf)


def _next_band(sweep: Sweep, progress: _Progress, cuts: Array, *parameters: Any) -> _Progress:
    xp, is_pending, places = array_module(cuts), _is_pending(progress, cuts), frozen(cuts)
    low = xp.where(is_pending.any(), xp.where(is_pending, places, np.inf).min(), 0)
    in_band = is_pending & (places <= low + (_PANELS * progress.width if _are_many(cuts) else sweep.widest))
    high, cuts = xp.where(in_band, places, low).max(), xp.where(in_band, cuts, low)
    if _are_many(cuts):
        band = _interpolate(sweep, parameters, cuts, low, high, progress.width)
    else:
        terms, is_accurate = sweep.evaluate(cuts, *parameters)
        band = _Progress(high, progress.width, xp.stack(terms), is_accurate)
    is_done = in_band & (places <= band.frontier)
    return _Progress(
        xp.where(is_pending.any(), xp.maximum(band.frontier, progress.frontier), progress.frontier),
        band.width,
        progress.terms + xp.where(is_done[None], band.terms, 0),
        progress.is_accurate | is_done & band.is_accurate,
    )


def _start(cuts: Array) -> _Progress:
    # With every field made from the thresholds, `vmap` sees at once that all of them are batched.
    xp, none = array_module(cuts), cuts > np.inf
    zeros = none.astype(cuts.dtype)
    return _Progress(zeros[0] - np.inf, zeros[0] + _WIDTH, xp.tile(zeros, (len(Terms._fields), 1)), none)


def _numpy_bands(sweep: Sweep, cuts: np.ndarray, *parameters: Any) -> _Progress:
    """Each band sees only the thresholds that are left, so a few stray ones cost little."""
    whole = band = _start(cuts)
    left = np.flatnonzero(_is_pending(band, cuts))
    while len(left):
        own = cuts[left]
        band = _next_band(sweep, _start(own)._replace(width=band.width), own, *parameters)
        whole.terms[:, left], whole.is_accurate[left] = band.terms, band.is_accurate
        left = left[own > band.frontier]
    return whole


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _compiled_bands(sweep: Sweep, cuts: Array, *parameters: Any) -> _Progress:
    @jax.jit  # so that it is traced, and batched, only once
    def step(progress: _Progress) -> _Progress:
        return _next_band(sweep, progress, cuts, *parameters)

    # Each step of a loop makes an accelerator wait for the host, which costs more than a longer program.
    first = _start(cuts) if is_on_cpu() else step(_start(cuts))
    return lax.while_loop(lambda progress: any_in_batch(_is_pending(progress, cuts).any()), step, first)


@functools.partial(_compiled_bands.defjvp, symbolic_zeros=True)
@standard_promotion()
def _compiled_bands_jvp(sweep: Sweep, primals: tuple, tangents: tuple) -> Any:
    def counted_loop(cuts: Array, *parameters: Any) -> _Progress:
        def repeat(step: Callable[[_Progress], _Progress], count: int) -> Callable[[_Progress], _Progress]:
            @functools.partial(jax.checkpoint, prevent_cse=False)
            def if_pending(progress: _Progress, _: None) -> tuple[_Progress, None]:
                is_pending = any_in_batch(_is_pending(progress, cuts).any())
                return lax.cond(is_pending, step, lambda same: same, progress), None

            return lambda progress: lax.scan(if_pending, progress, length=count)[0]

        step = repeat(lambda progress: _next_band(sweep, progress, cuts, *parameters), _MOST_BANDS_ROOT)
        return (repeat(step, _MOST_BANDS_ROOT) if len(cuts) > _MOST_BANDS_ROOT else step)(_start(cuts))

    return jvp_of_moving(counted_loop, primals, tangents)


def in_bands(sweep: Sweep, cuts: Array, *parameters: Any) -> tuple[Terms, Array]:
    """What the sweep gives, for any vector of thresholds. Those that are not finite are left at zero."""
    if array_module(cuts) is np:
        progress = _numpy_bands(sweep, cuts, *parameters)
    elif len(cuts) == 1 or (sweep.widest == np.inf and not _are_many(cuts)):
        progress = _next_band(sweep, _start(cuts), cuts, *parameters)
    else:
        progress = _compiled_bands(sweep, cuts, *parameters)
    return Terms(*progress.terms), progress.is_accurate

"""The chance that a new estimate is selected with the sign of the old one, and the se that this asks for."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.kernel.tilted import Tilted, has_closed_form
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import normal
from jaxposi.numerics.moments import common_scale, mix, zero_with_slope
from jaxposi.numerics.precision import Array, by_precision

_POINTS = 10
# Panels end at these multiples of a scale on either side of a place: a new estimate's chance is a
# function of β / se, and a prior's piece one of its own scale.
_LADDER = 2.0 ** np.arange(-12, 7)
_STEPS = np.array([0.7, 1.5, 2.5, 4, 6, 9, 14, 22, 36])
# The search for a standard error spans this many e-folds on either side of the old one.
_LOG_RANGE, _SCAN, _HALVINGS = 12.0, 25, 30


class Study(NamedTuple):
    """The new study. `target` is its log se, less the row's if the job is relative; or else its power."""

    target: Array
    rule: Rule


class _Atoms(NamedTuple):
    """A posterior as a mixture of normals along the first axis, with the sign of b taken out."""

    shares: Array
    means: Array
    variances: Array


def _atoms(posterior: Tilted, row: Row, is_adjusted: bool) -> _Atoms:
    """Exact under a conjugate prior. Otherwise the point masses, and quadrature nodes for the rest."""
    parts, sign = posterior.parts(), jnp.where(row.b < 0, -1, 1).astype(row.b.dtype)
    masses = common_scale(parts.exponent, parts.factor)[1]
    shares = masses / masses.sum(0)
    if has_closed_form(posterior.prior, is_adjusted, posterior.integrator):
        return _Atoms(shares, sign * parts.mean, jnp.broadcast_to(parts.var, shares.shape))
    pieces = posterior.pieces()
    of_points = jnp.where(pieces.scale == 0, shares, 0)
    nodes, widths = _nodes(lax.stop_gradient(posterior), row)
    log_density = jax.vmap(posterior.log_density)(nodes)
    weights = common_scale(
        jnp.where(log_density > -jnp.inf, log_density, 0), jnp.where(log_density > -jnp.inf, widths, 0)
    )[1]
    weights = weights * (1 - of_points.sum(0)) / jnp.maximum(weights.sum(0), 1e-30)
    means = jnp.concatenate([jnp.broadcast_to(pieces.loc, shares.shape), nodes])
    return _Atoms(jnp.concatenate([of_points, weights]), sign * means, jnp.zeros_like(means))


def _nodes(posterior: Tilted, row: Row) -> tuple[Array, Array]:
    parts, pieces, z = posterior.parts(), posterior.pieces(), lax.stop_gradient(row.b / row.se)
    whole = mix(parts)

    def around(places: Array, scales: Array, steps: np.ndarray) -> Array:
        offsets = jnp.asarray(np.concatenate([-steps, [0], steps]), z.dtype).reshape(-1, 1, *[1] * z.ndim)
        return (places + offsets * scales + 0 * z).reshape(-1, *z.shape)

    marks = [
        around(whole.mean[None], jnp.sqrt(whole.var)[None], _STEPS),
        around(z[None], 1, _STEPS[1:6]),
        around(0, 1, _LADDER),
        around(pieces.loc, pieces.scale, np.array([1.0, 3.0, 7.0, 20.0])),
        posterior.corners() + 0 * z,
    ]
    edges = jnp.sort(jnp.nan_to_num(jnp.concatenate(marks)), axis=0)
    x, weights = (
        jnp.asarray(each, z.dtype).reshape(-1, 1, *[1] * z.ndim)
        for each in np.polynomial.legendre.leggauss(_POINTS)
    )
    middle, half = (edges[1:] + edges[:-1]) / 2, (edges[1:] - edges[:-1]) / 2
    return (middle + x * half).reshape(-1, *z.shape), (weights * half).reshape(-1, *z.shape)


def _chance(atoms: _Atoms, row: Row, log_ratio: Array) -> Array:
    """With the new se at `exp(log_ratio)` times the old, the new z is normal under each atom."""
    inverse = jnp.exp(-log_ratio)
    mean, precision = atoms.means * inverse, lax.rsqrt(1 + atoms.variances * inverse**2)

    def beyond(bound: Array) -> Array:
        is_finite = bound < jnp.inf
        tails = normal.tail((jnp.where(is_finite, bound, 0) - mean) * precision)
        return jnp.where(is_finite, (atoms.shares * tails).sum(0), 0)

    chance = 0
    for lower, upper, weight in row.at.rule.intervals():
        lower, upper = jnp.where(row.b < 0, -upper, lower), jnp.where(row.b < 0, -lower, upper)
        chance += weight * (beyond(jnp.maximum(lower, 0)) - beyond(jnp.maximum(upper, 0)))
    return jnp.where(row.at.rule.is_valid(), jnp.clip(chance, 0, 1), jnp.nan)


@dataclasses.dataclass(frozen=True)
class _OfStudy(Summary):
    def fanout(self, shared: Prior) -> int:
        is_conjugate = has_closed_form(shared, self.is_adjusted, self.integrator)
        return shared.piece_count() * (1 if is_conjugate else 256)


@dataclasses.dataclass(frozen=True)
class Replication(_OfStudy):
    is_relative: bool = False

    integrals = 4

    def values(self, posterior: Tilted, row: Row) -> Array:
        log_ratio = row.at.target - (0 if self.is_relative else jnp.log(row.se))
        return _chance(_atoms(posterior, row, self.is_adjusted), row, log_ratio)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return jnp.clip(values, 0, 1)

    def tolerance(self, values: Array, rows: Row) -> Array:
        return jnp.full_like(values, by_precision(values, 7e-7, 4e-5))

    def cost(self, shared: Prior) -> float:
        # The sign of b is a jump, which only the random kind's tables have on the edge of a sheet.
        return 0.0 if self.is_adjusted else super().cost(shared)


class RequiredError(_OfStudy):
    """The largest se with enough power, since the power need not fall all the way as se grows."""

    def cost(self, shared: Prior) -> float:
        return 0.0

    def values(self, posterior: Tilted, row: Row) -> Any:
        atoms = _atoms(posterior, row, self.is_adjusted)

        def excess(log_ratio: Array) -> Array:
            return _chance(atoms, row, log_ratio) - row.at.target

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_enough = lax.stop_gradient(excess(middle)) >= 0
            return jnp.where(is_enough, middle, ends[0]), jnp.where(is_enough, ends[1], middle)

        # The scan is centred on the se at which the effect's own size is one standard error.
        size = jnp.sqrt((atoms.shares * (atoms.means**2 + atoms.variances)).sum(0))
        steps = jnp.linspace(_LOG_RANGE, -_LOG_RANGE, _SCAN, dtype=size.dtype)
        scan = lax.stop_gradient(jnp.log(jnp.maximum(size, 1e-3)) + steps.reshape(-1, *[1] * size.ndim))
        is_enough = lax.map(lambda log_ratio: lax.stop_gradient(excess(log_ratio)) >= 0, scan)
        low = jnp.take_along_axis(scan, is_enough.argmax(0)[None], 0)[0]
        root = lax.fori_loop(0, _HALVINGS, halve, (low, low + steps[0] - steps[1]))[0]
        value, slope = jax.jvp(excess, (root,), (jnp.ones_like(root),))
        slope = lax.stop_gradient(jnp.where(slope < 0, slope, -1))
        # The Newton step polishes the root and gives it the derivative of the true one.
        root = root - jnp.clip(lax.stop_gradient(value) / slope, -1e-6, 1e-6) - zero_with_slope(value) / slope
        return jnp.where(is_enough[0], jnp.inf, jnp.where(is_enough.any(0), jnp.exp(root) * row.se, jnp.nan))

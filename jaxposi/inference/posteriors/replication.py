"""The chance that a new estimate is selected with the sign of the old one, and the se that this asks for."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxposi.inference.kernel.tilted import Tilted, has_closed_form
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics import normal
from jaxposi.numerics.elementary import rsqrt
from jaxposi.numerics.loops import map_lines
from jaxposi.numerics.moments import common_scale, mix
from jaxposi.numerics.precision import Array, array_module, by_precision, frozen
from jaxposi.numerics.quadrature import panel_rule
from jaxposi.numerics.roots import find_root, with_slope

_POINTS = 10
# Panels end at these multiples of a scale on either side of a place: a new estimate's chance is a
# function of β / se, and a prior's piece one of its own scale.
_LADDER = 2.0 ** np.arange(-12, 7)
_STEPS = np.array([0.7, 1.5, 2.5, 4, 6, 9, 14, 22, 36])
# The search for a standard error spans this many e-folds on either side of the old one.
_LOG_RANGE, _SCAN = 12.0, 25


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
    xp = array_module(row.b)
    parts, sign = posterior.parts(), xp.where(row.b < 0, -1, 1).astype(row.b.dtype)
    masses = common_scale(parts.exponent, parts.factor)[1]
    shares = masses / masses.sum(0)
    if has_closed_form(posterior.prior, is_adjusted, posterior.integrator):
        return _Atoms(shares, sign * parts.mean, xp.broadcast_to(parts.var, shares.shape))
    pieces = posterior.pieces()
    of_points = xp.where(pieces.scale == 0, shares, 0)
    nodes, widths = _nodes(frozen(posterior), row)
    log_density = posterior.log_density(nodes)
    weights = common_scale(
        xp.where(log_density > -np.inf, log_density, 0), xp.where(log_density > -np.inf, widths, 0)
    )[1]
    weights = weights * (1 - of_points.sum(0)) / xp.maximum(weights.sum(0), 1e-30)
    means = xp.concatenate([xp.broadcast_to(pieces.loc, shares.shape), nodes])
    return _Atoms(xp.concatenate([of_points, weights]), sign * means, xp.zeros_like(means))


def _nodes(posterior: Tilted, row: Row) -> tuple[Array, Array]:
    xp = array_module(row.b)
    parts, pieces, z = posterior.parts(), posterior.pieces(), frozen(row.b / row.se)
    whole = mix(parts)

    def around(places: Array, scales: Array, steps: np.ndarray) -> Array:
        offsets = xp.asarray(np.concatenate([-steps, [0], steps]), z.dtype).reshape(-1, 1, *[1] * z.ndim)
        return (places + offsets * scales + 0 * z).reshape(-1, *z.shape)

    marks = [
        around(whole.mean[None], xp.sqrt(whole.var)[None], _STEPS),
        around(z[None], 1, _STEPS[1:6]),
        around(0, 1, _LADDER),
        around(pieces.loc, pieces.scale, np.array([1.0, 3.0, 7.0, 20.0])),
        posterior.corners() + 0 * z,
    ]
    edges = xp.sort(xp.nan_to_num(xp.concatenate(marks)), axis=0)
    nodes, weights = panel_rule(edges[:-1], edges[1:], _POINTS)
    return nodes.reshape(-1, *z.shape), weights.reshape(-1, *z.shape)


def _chance(atoms: _Atoms, row: Row, log_ratio: Array) -> Array:
    """With the new se at `exp(log_ratio)` times the old, the new z is normal under each atom."""
    xp = array_module(row.b)
    inverse = xp.exp(-log_ratio)
    mean, precision = atoms.means * inverse, rsqrt(1 + atoms.variances * inverse**2)

    def beyond(bound: Array) -> Array:
        is_finite = bound < np.inf
        tails = normal.tail((xp.where(is_finite, bound, 0) - mean) * precision)
        return xp.where(is_finite, (atoms.shares * tails).sum(0), 0)

    chance = 0
    for lower, upper, weight in row.at.rule.intervals():
        lower, upper = xp.where(row.b < 0, -upper, lower), xp.where(row.b < 0, -lower, upper)
        chance += weight * (beyond(xp.maximum(lower, 0)) - beyond(xp.maximum(upper, 0)))
    return xp.where(row.at.rule.is_valid(), xp.clip(chance, 0, 1), np.nan)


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
        xp = array_module(row.b)
        log_ratio = row.at.target - (0 if self.is_relative else xp.log(row.se))
        return _chance(_atoms(posterior, row, self.is_adjusted), row, log_ratio)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        return array_module(values).clip(values, 0, 1)

    def tolerance(self, values: Array, rows: Row) -> Array:
        return jnp.full_like(values, by_precision(values, 7e-7, 4e-5))

    def is_interpolated(self) -> bool:
        # The sign of b is a jump, which falls on the edge of a branch only under the random kind.
        return not self.is_adjusted and super().is_interpolated()


class RequiredError(_OfStudy):
    """The largest se with enough power, since the power need not fall all the way as se grows."""

    integrals = _SCAN + 10

    def is_interpolated(self) -> bool:
        return False

    def values(self, posterior: Tilted, row: Row) -> Any:
        xp = array_module(row.b)
        atoms = _atoms(posterior, row, self.is_adjusted)

        def excess(log_ratio: Array) -> Array:
            return _chance(atoms, row, log_ratio) - row.at.target

        # The scan is centred on the se at which the effect's own size is one standard error.
        size = xp.sqrt((atoms.shares * (atoms.means**2 + atoms.variances)).sum(0))
        steps = xp.linspace(_LOG_RANGE, -_LOG_RANGE, _SCAN, dtype=size.dtype)
        scan = frozen(xp.log(xp.maximum(size, 1e-3)) + steps.reshape(-1, *[1] * size.ndim))
        is_enough = map_lines(lambda log_ratio: excess(log_ratio) >= 0, scan, atoms.shares.size)
        low, step = xp.take_along_axis(scan, is_enough.argmax(0)[None], 0)[0], steps[0] - steps[1]
        start = xp.where(is_enough.any(0) & ~is_enough[0], low + step / 2, np.nan)
        root = find_root(with_slope(lambda log_ratio: -excess(log_ratio)), start, step, low, low + step)
        return xp.where(is_enough[0], np.inf, xp.exp(root) * row.se)

"""The chance that an effect is among the largest.

Row i is in the top k if fewer than k others exceed it. With p_j(x) = Pr(β_j > x), the number that
exceed x is a sum of independent Bernoulli variables, so

    Pr(i in the top k) = ∫ Pr(Σ_{j ≠ i} Bernoulli(p_j(x)) < k) dF_i(x).

The integral is taken over the expected number λ = Σ p_j(x) in place of x. Across a point mass λ jumps,
and letting the p_j rise together through the jump breaks ties at random.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxposi.numerics.precision import Array, array_module, frozen, standard_promotion

if TYPE_CHECKING:
    from jaxposi.inference.posteriors.posterior import Posterior

_LEVELS, _REFINEMENTS = 96, 3
# The count is summed modulo a period of at least twice this, and ten of its sds. Its transform has then
# fallen below exp(-25) at the last frequency.
_FREQUENCIES = 12
_BLOCK = 2**21


@standard_promotion()
def rank_probability(post: "Posterior", top: int) -> Array:
    shape = post.shape
    mean, var = post.moments()
    xp, size = array_module(mean), math.prod(shape)
    is_good = xp.ravel(mean == mean)
    if size <= top:
        return xp.where(mean == mean, xp.ones_like(mean), np.nan)[()]
    block = min(_LEVELS, max(1, _BLOCK // size))

    def exceeding(x: Array) -> Array:
        cdf = post.cdf(x.reshape(-1, *[1] * len(shape))).reshape(len(x), size)
        return xp.where(is_good[None] & (cdf == cdf), 1 - cdf, 0)

    def expected(x: Array) -> Array:
        return xp.concatenate([exceeding(x[i : i + block]).sum(1) for i in range(0, len(x), block)])

    # Points x in falling order, and the λ at each.
    levels = xp.minimum(xp.asarray(_levels(top), mean.dtype), is_good.sum().astype(mean.dtype))
    x = frozen(_first_points(xp.ravel(mean), xp.ravel(var) ** 0.5, top))
    counts = frozen(expected(x))
    for _ in range(_REFINEMENTS):
        more = xp.interp(levels, counts, x)
        x, counts = xp.append(x, more), xp.append(counts, frozen(expected(more)))
        order = xp.argsort(-x)
        x, counts = x[order], xp.maximum.accumulate(counts[order])
    after = xp.clip(xp.searchsorted(counts, levels), 1, len(x) - 1)

    def at_levels(chosen: slice) -> Array:
        low, high = exceeding(x[after[chosen] - 1]), exceeding(x[after[chosen]])
        gap = high.sum(1) - low.sum(1)
        share = xp.clip((levels[chosen] - low.sum(1)) / xp.where(gap > 1e-9, gap, 1), 0, 1)
        return low + frozen(share)[:, None] * (high - low)

    # Above the first level a row is surely in the top, and below the last surely not.
    chance = last = None
    for start in range(0, _LEVELS, block):
        p = at_levels(slice(start, start + block))
        chance, p = (p[0], p) if last is None else (chance, xp.concatenate([last, p]))
        chance, last = chance + ((p[1:] - p[:-1]) * _leaves_room((p[1:] + p[:-1]) / 2, top)).sum(0), p[-1:]
    return xp.where(is_good, xp.clip(chance, 0, 1), np.nan).reshape(shape)


def _levels(top: int) -> np.ndarray:
    """Values of λ within five Poisson sds of `top`. They crowd near it, where sharp posteriors decide."""
    ends = np.arcsinh(2 * np.array([-min(top, 5 * top**0.5), 5 * top**0.5 + 6]))
    return np.maximum(top + np.sinh(np.linspace(ends[0], ends[1], _LEVELS)) / 2, 0)


def _first_points(mean: Array, sd: Array, top: int) -> Array:
    """Falling values of x that span the levels: order statistics of the means plus multiples of the sds."""
    xp = array_module(mean)
    shifts = xp.asarray([-8, -3, -1.5, 0, 1, 2, 3, 5], mean.dtype)[:, None]
    # Bad rows take the least mean, so that they come last.
    values = xp.where(mean == mean, mean + shifts * sd, xp.nanmin(xp.append(mean - 8 * sd, np.inf)))
    ranks = np.minimum(_levels(top)[:: len(shifts) + 1], len(mean) - 1).astype(int)
    points = xp.ravel(-xp.sort(-values, axis=1)[:, ranks])
    reach = 40 * xp.nanmax(xp.append(sd, 0)) + 1e-6 * abs(values).max() + 1e-30
    ends = xp.stack([values.max() + reach, values.min() - reach])
    return -xp.sort(-xp.append(xp.resize(points, _LEVELS - 2), ends))


def _leaves_room(p: Array, top: int) -> Array:
    """For each line of chances and each row, the chance that fewer than `top` of the other rows succeed."""
    xp = array_module(p)
    mean, sd = frozen((p.sum(1), (p * (1 - p)).sum(1) ** 0.5))
    half = xp.maximum(xp.ceil(5 * sd), _FREQUENCIES)
    period, least = 2 * half + 1, xp.round(mean) - half
    terms = xp.clip(top - least, 0, period)
    chance = (terms / period)[:, None]
    for frequency in range(1, _FREQUENCIES + 1):
        angle = 2 * np.pi * frequency / period
        factors = 1 + p * (xp.exp(1j * angle) - 1)[:, None]
        # The transform of the window of counts from `least` up to `top`.
        window = (
            xp.exp(-1j * angle * (least % period + (terms - 1) / 2))
            * xp.sin(angle * terms / 2)
            / xp.sin(angle / 2)
        )
        chance = chance + ((2 * factors.prod(1) * window / period)[:, None] / factors).real
    return chance

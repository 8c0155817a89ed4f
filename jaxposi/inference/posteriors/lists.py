"""The error rate of the list of rows that are at least as sure as each one."""

import numpy as np

from jaxposi.numerics.precision import Array, array_module, standard_promotion


@standard_promotion()
def running_mean(local: Array, axis: int | None) -> Array:
    """For each rate, the mean of those that are no larger. NaN takes no part."""
    xp = array_module(local)
    lines = xp.ravel(local) if axis is None else xp.moveaxis(local, axis, 0)
    order = xp.argsort(lines, axis=0)  # NaN goes last
    ranked = xp.take_along_axis(lines, order, 0)
    count = xp.arange(1, len(lines) + 1).reshape(-1, *[1] * (lines.ndim - 1))
    means = xp.where(ranked == ranked, ranked, 0).cumsum(0) / count.astype(ranked.dtype)
    # Ties all take the mean at the last of them.
    is_last = xp.concatenate([ranked[1:] != ranked[:-1], xp.ones_like(ranked[:1], bool)])
    last = xp.minimum.accumulate(xp.where(is_last, count - 1, len(lines))[::-1], axis=0)[::-1]
    means = xp.where(ranked == ranked, xp.take_along_axis(means, last, 0), ranked)
    if xp is np:
        np.put_along_axis(result := np.empty_like(means), order, means, 0)
    else:
        result = xp.put_along_axis(means, order, means, 0, inplace=False)
    return result.reshape(xp.shape(local))[()] if axis is None else xp.moveaxis(result, 0, axis)

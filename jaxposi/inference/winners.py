"""The rule that picks each group's largest estimates."""

from typing import Any

import jax
import numpy as np

from jaxposi.inference.eager_arguments import whole_number
from jaxposi.model.covariates import Categories, as_columns
from jaxposi.model.rules import Above, is_usable
from jaxposi.numerics.arguments import as_array, broadcast_shape
from jaxposi.numerics.precision import Array, array_module, standard_promotion


@standard_promotion()
def winners(b: Any, se: Any = 1.0, groups: Any = None, top: int = 1) -> Above:
    """The rule that selects the `top` largest estimates of each group.

    Each row's threshold is the estimate that it had to beat, over its se. Given the other rows, that is
    a fixed cut, so the rule also serves `frequentist.conditional_interval`, if the rows are independent.
    Tied rows all win. A bad row, or one with no group, beats nobody and gets a NaN threshold.

    Args:
        b: The estimates. For the smallest, negate them.
        se: Their standard errors.
        groups: A label for each row. By default all rows are one group.
        top: How many win in each group.

    >>> winners([0.3, 1.2, 0.8, 0.1], se=0.5, groups=["a", "a", "b", "b"])
    Above(threshold=[2.4, 0.6, 0.2, 1.6])
    """
    b, se, codes = as_array(b, "b") * 1.0, as_array(se, "se"), _codes(groups)
    top = whole_number(top, "top")
    shape, xp = broadcast_shape(b=b, se=se, groups=codes), array_module((b, se, codes))
    b, se, codes = (xp.broadcast_to(each, shape).ravel() for each in (b, se, codes))
    is_good = is_usable(se, b=b) & (codes == codes)
    codes, score = xp.where(codes == codes, codes, 0), xp.where(is_good, b, -np.inf)
    order = xp.lexsort([-score, codes])
    first, end = (xp.searchsorted(codes[order], codes, side=side) for side in ("left", "right"))

    def ranked(rank: int) -> Array:
        return xp.where(first + rank < end, score[order][xp.minimum(first + rank, len(b) - 1)], -np.inf)

    to_beat = xp.where(score >= ranked(top - 1), ranked(top), ranked(top - 1))
    is_finite = to_beat > -np.inf
    thresholds = xp.where(is_finite, xp.where(is_finite, to_beat, 0) / xp.where(is_good, se, 1), -np.inf)
    return Above(xp.where(is_good, thresholds, np.nan).reshape(shape))


def _codes(groups: Any) -> Array:
    """A number for each label, and NaN for a missing one."""
    if groups is None or isinstance(groups, jax.Array):
        return np.zeros((), int) if groups is None else groups
    if hasattr(groups, "columns"):
        raise ValueError("groups is a data frame: pass one of its columns")
    shape = np.shape(groups)
    if np.asarray(groups).dtype.kind in "mM":
        groups = np.asarray(groups).astype(str)
    if np.asarray(groups).dtype.kind in "iu":  # large identifiers do not survive as floats
        return np.unique(np.asarray(groups), return_inverse=True)[1].reshape(shape)
    (column,) = as_columns({"groups": np.ravel(groups) if len(shape) > 1 else groups}).values()
    if isinstance(column, Categories):
        positions = {level: position for position, level in enumerate(column.levels)} | {"": np.nan}
        column = np.array([positions[level] for level in column.levels], float)[column.codes]
    return column.reshape(shape)

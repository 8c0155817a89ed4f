"""The posterior of a sum of effects."""

import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import lax
from numpy.lib.array_utils import normalize_axis_tuple

from jaxposi.model.rules import as_rule
from jaxposi.numerics.arguments import as_array, as_probability, broadcast_shape
from jaxposi.numerics.loops import map_lines
from jaxposi.numerics.normal import normal_score
from jaxposi.numerics.precision import Array, array_module, standard_promotion
from jaxposi.numerics.pytree import Pytree

if TYPE_CHECKING:
    from jaxposi.inference.posteriors.posterior import Posterior

# A sweep is summed in slabs of about this many pairs.
_SLAB = 2**22
# The effect of the prior's uncertainty is estimated from this many rows, which gives it to a few percent.
_SAMPLED_ROWS = 2**11
_FEWEST_SLICES = 16


class Total(Pytree):
    """The posterior of a sum of effects, as `Posterior.total` returns it. Totals of other rows add to it.

    Attributes:
        expected: The sum of the rows' means.
        own_var: The sum of their variances.
        changes: How much `expected` changes under each draw of a fitted prior, along the first axis.
    """

    expected: Array
    own_var: Array
    changes: Array = None

    def mean(self) -> Array:
        """The expected sum."""
        return self.expected

    def var(self) -> Array:
        """Its variance, with a fitted prior's own uncertainty, which all the rows share."""
        return self.own_var if self.changes is None else self.own_var + (self.changes**2).mean(0)

    def std(self) -> Array:
        """Its standard deviation."""
        var = self.var()
        where = array_module(var).where
        return where(var == 0, 0, where(var == 0, 1, var) ** 0.5)[()]

    @standard_promotion()
    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)`, taking the sum to be normal. For one row, use `Posterior.interval`."""
        half_width = -normal_score((1 - as_probability(level, "level")) / 2) * self.std()
        return self.expected - half_width, self.expected + half_width

    def __add__(self, other: "Total") -> "Total":
        changes = [each.changes for each in (self, other) if each.changes is not None]
        return Total(
            self.expected + other.expected, self.own_var + other.own_var, sum(changes) if changes else None
        )

    def _shown(self) -> dict[str, Any]:
        return {"mean": self.mean(), "std": self.std()}


@standard_promotion()
def total(post: "Posterior", where: Any, axis: Any) -> Total:
    if isinstance(where, str) and where != "selected":
        raise ValueError(f"where must be a mask, 'selected' or None, not {where!r}")
    is_selected = isinstance(where, str)
    mask = np.True_ if where is None or is_selected else as_array(where, "where")
    if mask.dtype != bool:
        raise ValueError(f"where must hold True and False, not numbers of type {mask.dtype}")
    shape = broadcast_shape(posterior=np.broadcast_to(0, post.shape), where=mask)
    if axis is not None and not all(isinstance(each, int | np.integer) for each in np.ravel(axis).tolist()):
        raise ValueError(f"axis must be a whole number, several of them or None, not {axis!r}")
    axes = tuple(range(len(shape))) if axis is None else normalize_axis_tuple(axis, len(shape))
    if not axes:
        shape, axes = (1, *shape), (0,)
    return _Summation(post, mask, is_selected, shape, axes).run()


class _Summation:
    """Works through slabs of the longest axis that is summed."""

    def __init__(self, post: "Posterior", mask: Array, is_selected: bool, shape: tuple, axes: tuple) -> None:
        self.is_selected, self.shape, self.axes = is_selected, shape, axes
        self.axis, self.xp = max(axes, key=shape.__getitem__), array_module((post, mask))
        self.post, self.mask = post._with_rows(self._aligned), self._aligned(mask)
        self.length, size = shape[self.axis], math.prod(shape)
        is_sweep = size > max(_SLAB, 4 * sum(np.size(leaf) for leaf in jax.tree.leaves((post, mask))))
        self.step = max(1, _SLAB * self.length // size) if is_sweep else max(self.length, 1)
        self.slabs = max(1, -(-self.length // self.step))
        rows_in_a_slice = math.prod(self._unselected(self.post).shape) // max(self.length, 1)
        self.sampled = max(_FEWEST_SLICES, _SAMPLED_ROWS // max(rows_in_a_slice, 1)) // self.slabs + 1

    def run(self) -> Total:
        starts = np.arange(self.slabs) * self.step
        if self.xp is np:
            sums, samples = zip(*map(self._slab, starts), strict=True)
            sums, samples = jax.tree.map(lambda *parts: np.stack(parts), *zip(sums, samples, strict=True))
        else:
            sums, samples = lax.map(jax.checkpoint(self._slab), starts)
        return Total(sums[0].sum(0), sums[1].sum(0), None if samples is None else self._changes(*samples))

    def _aligned(self, leaf: Array) -> Array:
        """With an axis for each of the result's, unless it is one number."""
        return leaf.reshape((1,) * (len(self.shape) - leaf.ndim) + leaf.shape) if np.ndim(leaf) else leaf

    def _unselected(self, post: "Posterior") -> "Posterior":
        """The random kind's moments ignore the selection, so a sweep need not repeat them."""
        return post if post.kind == "fixed" else post._replace(selection=as_rule(0.0))

    def _sliced(self, choose: Any) -> tuple["Posterior", Array]:
        """The posterior of some slices along the axis, and which of its pairs count."""

        def take(leaf: Array) -> Array:
            return choose(leaf) if np.ndim(leaf) and leaf.shape[self.axis] > 1 else leaf

        post = self.post._with_rows(take)
        counts = post.selected if self.is_selected else take(self.mask) & post.selection.is_valid()
        return self._unselected(post), counts

    def _sum(self, weights: Array, values: Array) -> Array:
        """Of their product over the axes, without storing it."""
        every = list(range(len(self.shape)))
        values = self.xp.reshape(values, (1,) * (len(every) - np.ndim(values)) + np.shape(values))
        exact = {} if self.xp is np else {"precision": lax.Precision.HIGHEST}
        return self.xp.einsum(
            weights, every, values, every, [i for i in every if i not in self.axes], **exact
        )

    def _along(self, vector: Array) -> Array:
        return vector.reshape([-1 if i == self.axis else 1 for i in range(len(self.shape))])

    def _spread(self, mask: Array, length: int) -> Array:
        return self.xp.broadcast_to(mask, [length if i == self.axis else n for i, n in enumerate(self.shape)])

    def _slab(self, start: Array) -> tuple[tuple[Array, Array], Any]:
        xp, step = self.xp, min(self.step, self.length)
        first = xp.minimum(start, self.length - step)  # the last slab overlaps, so that all have one shape
        if xp is np:
            post, mask = self._sliced(
                lambda leaf: leaf[(slice(None),) * self.axis + (slice(first, first + step),)]
            )
        else:
            post, mask = self._sliced(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, step, self.axis))
        mean, var = post.moments()
        is_good = mean == mean
        if self.slabs > 1:
            is_good = is_good & self._along(xp.arange(step) >= start - first)
        mask = self._spread(mask, step)
        sums = self._sum(mask, xp.where(is_good, mean, 0)), self._sum(mask, xp.where(is_good, var, 0))
        if getattr(post.prior.family, "draws", None) is None or not step:
            return sums, None
        index, weights = self._sample(mask & is_good, sums[0].dtype)
        return sums, (first + index, weights)

    def _sample(self, mask: Array, dtype: Any) -> tuple[Array, Array]:
        """Slices spaced evenly by their share of the sums, and how many each stands for."""
        xp, every = self.xp, list(range(len(self.shape)))
        if mask.shape[self.axis] <= self.sampled:
            others = tuple(i for i in every if i != self.axis)
            return xp.arange(mask.shape[self.axis]), mask.any(others).astype(dtype)
        shares = 1 / xp.maximum(mask.sum(self.axes, keepdims=True, dtype=np.int32), 1).astype(dtype)
        importance = xp.einsum(mask, every, shares, every, [self.axis])
        running = importance.cumsum()
        index = xp.searchsorted(running, (xp.arange(self.sampled) + 0.5) / self.sampled * running[-1])
        index = xp.minimum(index, len(running) - 1)
        own = importance[index]
        return index, xp.where(own > 0, running[-1] / self.sampled / xp.where(own > 0, own, 1), 0)

    def _changes(self, index: Array, weights: Array) -> Array:
        xp, index = self.xp, index.ravel()
        post, mask = self._sliced(lambda leaf: xp.take(leaf, index, self.axis))
        weights, mean = self._spread(mask, len(index)) * self._along(weights.ravel()), post.mean()
        prior, family = post.prior, post.prior.family

        def change(draw: Any) -> Array:
            drawn = family._replace(**draw._asdict())
            moved = post._replace(prior=prior.with_family(drawn)).mean()
            return self._sum(weights, xp.where((moved == moved) & (mean == mean), moved - mean, 0))

        draws = family.draws  # type: ignore[attr-defined]
        return map_lines(change, jax.tree.map(lambda leaf: xp.asarray(leaf, mean.dtype), draws))

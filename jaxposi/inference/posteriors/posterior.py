"""The selection-adjusted posterior."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.inference.eager_arguments import whole_number
from jaxposi.inference.frames import data_frame
from jaxposi.inference.kernel.integrators import GaussHermite, Integrator
from jaxposi.inference.kernel.row_priors import map_with_prior
from jaxposi.inference.posteriors import summaries
from jaxposi.inference.posteriors.bulk.moments import FEWEST_ROWS
from jaxposi.inference.posteriors.bulk.nodes import is_even
from jaxposi.inference.posteriors.lists import running_mean
from jaxposi.inference.posteriors.mode import Mode
from jaxposi.inference.posteriors.ranks import rank_probability
from jaxposi.inference.posteriors.replication import Replication, RequiredError, Study
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.inference.posteriors.totals import Total, total
from jaxposi.inference.text_table import text_table
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Rule, as_rule, is_usable
from jaxposi.numerics.arguments import as_array, as_probability, broadcast_shape, is_known_true
from jaxposi.numerics.normal import normal_score
from jaxposi.numerics.precision import (
    Array,
    array_module,
    eager_float64,
    standard_promotion,
    suits_numpy,
    to_working,
    uses_jax,
    via_numpy,
    working_dtype,
)
from jaxposi.numerics.pytree import Pytree, is_readable, static

_ROWS_SHOWN = 8
_FEWEST_INTERPOLATED_INTERVALS = 2**10
# For more rows, NumPy's float64 results would take too much memory beside a float32 caller's.
_MOST_VIA_NUMPY = 2**23


class Posterior(Pytree):
    """The posterior of each row's effect, as `posterior` returns it.

    It holds the inputs, uncopied, and computes a summary when asked. Every summary has the shape
    that `b`, `se`, the selection, an `Affine` prior and its own argument broadcast to.
    """

    b: Array
    se: Array
    selection: Rule
    prior: Prior
    kind: str = static()
    integrator: Integrator | None = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape_with()

    def _shape_with(self, **argument: Array) -> tuple[int, ...]:
        own = self.prior.row_parameters()
        return broadcast_shape(b=self.b, se=self.se, selection=self.selection, prior=own, **argument)

    @property
    def selected(self) -> Array:
        """Whether `b / se` is in the selection. False for a bad row."""
        inputs = self.b, self.se, self.selection, self.prior.row_parameters()
        if uses_jax(self):
            return _selected_in_jax(*to_working(inputs, working_dtype(self)))
        with np.errstate(all="ignore"):
            return _selected(*to_working(inputs, np.dtype(float)))

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance, in one pass."""
        is_compiled_in_bulk = uses_jax(self) and math.prod(self.shape) >= FEWEST_ROWS
        known = is_compiled_in_bulk and is_even(self.prior, self.selection if self.kind == "fixed" else None)
        return self._summarise(functools.partial(summaries.MeanAndVariance, is_known_even=known))

    def mean(self) -> Array:
        """The posterior mean: the corrected estimate."""
        return self.moments()[0]

    def var(self) -> Array:
        """The posterior variance."""
        return self.moments()[1]

    def std(self) -> Array:
        """The posterior standard deviation."""
        var = self.var()
        if uses_jax(var):
            return _root_with_finite_slope(var)
        return np.sqrt(var, out=var if np.ndim(var) else None)

    def median(self) -> Array:
        """The posterior median."""
        return self.ppf(0.5)

    def mode(self) -> Array:
        """The highest peak of the density; or a point mass, if it outweighs the whole continuous part."""
        return self._summarise(Mode)

    def cdf(self, x: Any) -> Array:
        """`Pr(β ≤ x)`."""
        return self._summarise(summaries.Cdf, x=as_array(x, "x"))

    def ppf(self, q: Any) -> Array:
        """The least x with `cdf(x) ≥ q`. A point mass is the answer for a whole range of q."""
        return self._summarise(summaries.Quantile, q=normal_score(as_probability(q, "q")))

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)`, with at most `(1 - level) / 2` of the probability beyond each end."""
        score = _half_width_score(as_probability(level, "level"))
        if math.prod(self._shape_with(level=score)) < _FEWEST_INTERPOLATED_INTERVALS:
            return self._summarise(summaries.Interval, level=score)
        # Each end turns sharply in a different place, so each is interpolated on its own.
        lower, upper = (self._summarise(summaries.Quantile, level=end) for end in (-score, score))
        return lower, upper

    def logpdf(self, x: Any) -> Array:
        """The log density of the continuous part, which integrates to one less the point masses."""
        return self._summarise(summaries.LogDensity, x=as_array(x, "x"))

    def lfsr(self) -> Array:
        """The local false sign rate, `min(Pr(β ≥ 0), Pr(β ≤ 0))`."""
        return self._replace(prior=self.prior.for_error_rates())._summarise(summaries.FalseSignRate)

    def lfdr(self) -> Array:
        """The local false discovery rate, `Pr(β = 0)`. It is 0 unless the prior has a point mass there."""
        return self._replace(prior=self.prior.for_error_rates())._summarise(summaries.NullProbability)

    def qvalue(self, axis: int | None = None) -> Array:
        """The mean `lfdr` of the rows at least as sure as each: among all rows, or along an axis.

        The rows with `qvalue() <= q` are the longest list whose expected share of nulls is at most q.
        """
        return running_mean(self.lfdr(), axis)

    def svalue(self, axis: int | None = None) -> Array:
        """The same of `lfsr`: the expected share of wrong signs in the list that ends with each row."""
        return running_mean(self.lfsr(), axis)

    def total(self, where: Any = None, axis: int | tuple[int, ...] | None = None) -> Total:
        """The posterior of the sum of the effects. Bad rows are left out.

        Args:
            where: A mask of the rows to add up, `"selected"`, or None for all of them.
            axis: The axes to sum over; by default all. A sweep is then summed without being held.
        """
        return total(self, where, axis)

    def rank_probability(self, top: int = 1) -> Array:
        """The chance that each effect is among the `top` largest of all rows, to within 0.005.

        Ties are broken at random, and bad rows take no part. The prior is taken as known.
        """
        return rank_probability(self, whole_number(top, "top"))

    @standard_promotion()
    def replication(self, se: Any, selection: Any) -> Array:
        """The chance that a new estimate with this `se` passes `selection`, with the sign of b."""
        se = as_array(se, "se") * 1.0
        self._shape_with(new_se=se)
        if se.ndim == 0 and is_known_true(~is_usable(se)):
            raise ValueError("se must be positive and finite")
        xp, is_relative = array_module((se, self.se)), bool(se.ndim and np.ndim(self.se))
        with np.errstate(all="ignore"):
            target = xp.log(xp.where(is_usable(se), se / self.se if is_relative else se, np.nan))
            # A study of one multiple of every row's size varies in one way fewer, which makes it quicker.
            if (
                is_relative
                and xp is np
                and target.size
                and np.ptp(target) < 1e-14
                and np.shape(self.se) == target.shape
            ):
                target = target.flat[0]
        return self._summarise(
            functools.partial(Replication, is_relative=is_relative), study=_study(target, selection)
        )

    def required_se(self, power: Any, selection: Any) -> Array:
        """The largest se at which `replication` reaches `power`.

        It is NaN if none is small enough, as when the sign is too unsure, and infinite if chance will do.
        """
        return self._summarise(RequiredError, study=_study(as_probability(power, "power") * 1.0, selection))

    def sample(self, key: Array, n: int) -> Array:
        """`n` independent draws for each row, along a new first axis. They are differentiable."""
        return self._summarise(summaries.Quantile, n=normal_draws(key, n, self.shape, self))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas data frame of the inputs and the main summaries, with a row for each posterior.

        If `b` was a pandas column, its index is kept.
        """
        (mean, var), (lower, upper) = self.moments(), self.interval(level)
        return data_frame(
            b=self.b,
            se=self.se,
            **self.selection.columns(),
            selected=self.selected,
            post_mean=mean,
            post_sd=var**0.5,
            post_lower=lower,
            post_upper=upper,
            lfsr=self.lfsr(),
            index=vars(self).get("_index"),
        )

    def __str__(self) -> str:
        """The first few rows, with their means and standard deviations."""
        if not all(map(is_readable, jax.tree.leaves(self))):
            return repr(self)
        shape, size = self.shape, math.prod(self.shape)
        first = np.unravel_index(np.arange(min(size, _ROWS_SHOWN)), shape or (1,))
        b, se, rule, own = jax.tree.map(
            lambda leaf: np.asarray(array_module(leaf).broadcast_to(leaf, shape or (1,))[first]),
            (self.b, self.se, self.selection, self.prior.row_parameters()),
        )
        prior = jax.device_get(self.prior.with_row_parameters(*own))
        head = Posterior(b, se, rule, prior, self.kind, self.integrator)
        mean, var = head.moments()
        table = text_table(
            dict(b=b, se=se, **rule.columns(), selected=head.selected, post_mean=mean, post_sd=var**0.5)
        )
        rest = f"\n... and {size - len(b):,} more; see to_frame()" if size > len(b) else ""
        return f"Posterior of the {self.kind} kind, shape {shape}\n{table}{rest}"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _with_rows(self, function: Callable[[Array], Array]) -> "Posterior":
        """With `function` applied to each input that may differ by row."""
        b, se, rule, own = jax.tree.map(
            function, (self.b, self.se, self.selection, self.prior.row_parameters())
        )
        return Posterior(b, se, rule, self.prior.with_row_parameters(*own), self.kind, self.integrator)

    def _summarise(self, summary: Callable[..., Summary], **argument: Array) -> Any:
        shape = self._shape_with(**argument)
        is_fixed = self.kind == "fixed"
        row = Row(self.b, self.selection if is_fixed else None, self.se, *argument.values())
        if uses_jax(self.selection) and not uses_jax((row, self.prior)):
            row = row._replace(b=jnp.asarray(self.b, working_dtype(self)))
        job = summary(is_fixed, self.integrator)
        if suits_numpy((row, self.prior)) and math.prod(shape) <= _MOST_VIA_NUMPY:
            results = via_numpy(lambda row, prior: map_with_prior(job, _widened(row), prior), row, self.prior)
        else:
            results = map_with_prior(job, row, self.prior)
        return (
            results if is_fixed else jax.tree.map(lambda leaf: self._across_selection(leaf, shape), results)
        )

    def _across_selection(self, result: Array, shape: tuple[int, ...]) -> Array:
        """The random kind ignores the selection, so it is computed once and repeated."""
        if uses_jax(result):
            return _where_valid(to_working(self.selection, result.dtype), result)
        valid = self.selection.is_valid()
        return result if np.shape(result) == shape and valid.all() else np.where(valid, result, np.nan)


def _widened(row: Row) -> Row:
    """A float32 row's z is rounded as `selected` rounds it, so that one on a threshold keeps its side."""
    return row if row.b.dtype == float else row._replace(b=np.asarray(row.b / row.se, float) * row.se)


def _study(target: Array, selection: Any) -> Study:
    rule = as_rule(selection)
    if rule.intervals() is None:
        raise ValueError(
            f"selection must be a threshold, an interval or Steps here, not {type(rule).__name__}"
        )
    return Study(target, rule)


@standard_promotion()
def _selected(b: Array, se: Array, rule: Rule, of_prior: tuple[Array, ...]) -> Array:
    selected = rule.contains(b / se) & is_usable(se, rule, b)
    for parameter in of_prior:
        selected = selected & (parameter == parameter)
    return selected


_selected_in_jax = jax.jit(_selected)


@jax.jit
@standard_promotion()
def _where_valid(rule: Rule, result: Array) -> Array:
    return jnp.where(rule.is_valid(), result, jnp.nan)


@jax.jit
def _root_with_finite_slope(var: Array) -> Array:
    return jnp.where(var == 0, 0, jnp.sqrt(jnp.where(var == 0, 1, var)))


def _half_width_score(level: Array) -> Array:
    return array_module(level).where(level < 0, np.nan, -normal_score(as_array((1 - level) / 2, "level")))


def normal_draws(key: Array, n: int, shape: tuple[int, ...], inputs: Any) -> Array:
    """Standard normal draws of shape `(n, *shape)`, of the kind and precision that `inputs` call for."""
    n = whole_number(n, "n", least=0)
    if not isinstance(key, jax.Array):
        raise ValueError("key must be a JAX random key, such as jax.random.key(0)")
    if uses_jax(inputs) or isinstance(key, jax.core.Tracer):
        return jax.random.normal(key, (n, *shape), working_dtype(inputs))
    with eager_float64():
        return np.asarray(jax.random.normal(key, (n, *shape), np.float64))


def posterior(
    b: Any, selection: Any, prior: Prior, se: Any = None, *, kind: str, integrator: Integrator | None = None
) -> Posterior:
    """The posterior of β for estimates `b ~ N(β, se²)` that went through a selection on `z = b / se`.

    A gradient of any summary holds each row's selection fixed, so it misses the rows that cross
    the threshold. Tune a threshold through `risk` or `selection_probability`.

    Args:
        b: The estimates. A NaN or infinite one gives NaN in its row alone.
        selection: A two-sided threshold on |z|, or a rule such as `Above`. A row outside the
            selection is conditioned on having missed it.
        prior: The prior on β.
        se: The standard errors. One that is not positive gives NaN in its row alone. The default is
            1, unless the prior needs them.
        kind: `"random"` if effects were drawn and then some passed: the posterior is `∝ π f`.
            `"fixed"` if each effect's data are seen only when they pass: it is `∝ π f / P(β)`.
        integrator: `Grid` or `GaussHermite`, to force that rule on every row. By default the library
            takes the fastest accurate path.

    Examples:
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> jp.posterior([2.5, 6.0], 2.0, prior, kind="fixed").mean().round(3)
        array([0.184, 4.763])
    """
    check_prior(prior, kind)
    if not isinstance(integrator, Integrator | None):
        raise ValueError(f"integrator must be jaxposi.Grid() or jaxposi.GaussHermite(), not {integrator!r}")
    if isinstance(integrator, GaussHermite) and not isinstance(prior.family, NormalMixture):
        raise ValueError("integrator GaussHermite needs a NormalMixture prior; Grid takes any")
    index = b.index if hasattr(b, "iloc") else None
    b, se, rule = as_array(b, "b"), as_se(se, prior), as_rule(selection)
    if isinstance(integrator, GaussHermite) and kind == "fixed" and not rule.is_interval:
        raise ValueError("integrator GaussHermite needs a threshold or an interval; Grid takes any rule")
    broadcast_shape(b=b, se=se, selection=rule, prior=prior.row_parameters())
    # The index is no part of the tree, or each new one would be compiled anew.
    return Posterior(b, se, rule, prior, kind, integrator)._replace(_index=index)

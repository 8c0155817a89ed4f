"""The marginal likelihood of a table under any proper prior."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxposi.inference.fitting.shortfall import admitting_bounds, is_far_short
from jaxposi.inference.kernel.acceptance import RegionMass, log_region_mass
from jaxposi.inference.kernel.row_priors import map_with_prior
from jaxposi.inference.kernel.tilted import Tilted
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import as_rule
from jaxposi.numerics import normal
from jaxposi.numerics.arguments import as_array, broadcast_shape
from jaxposi.numerics.precision import Array, array_module, by_precision, standard_promotion
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows


class _LogMarginal(Summary):
    """Each row's `log m(b) / Pr(S)` under an interval rule, and zero for a bad row."""

    integrals = 4

    def values(self, posterior: Tilted, row: Row) -> Array:
        log_density = posterior.moments().log_mass - normal.LOG_SQRT_2PI
        if row.rule is None and posterior.prior.family.is_normalised:
            return log_density
        # Neither term is normalised for a custom prior, so its mass cancels.
        return log_density - self._log_selected(posterior, row)

    def _log_selected(self, posterior: Tilted, row: Row) -> Array:
        z, rule = row.b / row.se, as_rule(0.0) if row.rule is None else row.rule
        lower, upper, _ = admitting_bounds(z, *row.bounds(z), rule.inside)
        return log_region_mass(posterior.prior, lower, upper, rule.inside, posterior.se)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        xp = array_module(values)
        z = xp.broadcast_to(rows.b / rows.se, values.shape)
        if rows.rule is not None:
            shortfall = admitting_bounds(z, *rows.bounds(z), rows.rule.inside)[2]
            values = xp.where(is_far_short(shortfall, z), -np.inf, values)
        return xp.where(rows.is_usable(), values - xp.log(rows.se), 0)

    def tolerance(self, values: Array, rows: Row) -> Array:
        return by_precision(values, 1e-9, 1e-5) * (1 + jnp.abs(values))


class _Reweighted(RowJob):
    """From `log m(b)` and `log Pr(S)` to the term of a row that a weighted rule has passed."""

    def core(self, rows: tuple[Row, Array, Array], shared: Any) -> Array:
        xp = array_module(rows)
        row, log_marginal, log_selected = rows
        assert row.rule is not None
        return xp.where(row.is_usable(), log_marginal + row.rule.log_weight(row.b / row.se) - log_selected, 0)


@standard_promotion()
def log_marginals(b: Any, prior: Prior, se: Any = None, selection: Any = None) -> Array:
    """The terms of `log_likelihood`, one for each row. A row that it leaves out gives zero."""
    check_prior(prior, "random", needs_proper="the likelihood")
    b, se, rule = as_array(b, "b"), as_se(se, prior), None if selection is None else as_rule(selection)
    broadcast_shape(b=b, se=se, selection=rule, prior=prior.row_parameters())
    if rule is None or rule.is_interval:
        terms = map_with_prior(_LogMarginal(False, None), Row(b, rule, se), prior)
    else:
        terms = map_with_prior(_LogMarginal(False, None), Row(b, None, se), prior)
        log_selected = map_with_prior(RegionMass(), (rule, se), prior)
        if not prior.family.is_normalised:
            log_selected = log_selected - map_with_prior(RegionMass(), (as_rule(0.0), se), prior)
        terms = map_rows(_Reweighted(), (Row(b, rule, se), terms, log_selected))
    xp = array_module(terms)
    for parameter in prior.row_parameters():
        terms = xp.where(parameter == parameter, terms, 0)
    return terms


def log_likelihood(b: Any, prior: Prior, se: Any = None, selection: Any = None) -> Array:
    """`Σ log m(b) w(z) / Pr(S)`, where m is the marginal density of b when effects are drawn from the prior.

    The density is that of b itself whatever the prior's units, so priors in either units compare.
    As in `fit`, rows with a missing or infinite b, or without a positive se, are left out.

    Args:
        b: The estimates.
        prior: Any proper prior. The result is differentiable in its parameters.
        se: The standard errors.
        selection: The rule that every row passed, if the table holds only hits. A row that falls a
            little short of an interval, as rounded numbers do, has its own z as the bound. One that
            falls short by more than half of its |z|, and by more than 0.3, makes the result `-inf`.

    >>> import jaxposi as jp
    >>> round(float(jp.log_likelihood([0.0, 2.0], jp.NormalMixture([1.0], [1.0]))), 4)
    -3.531
    """
    terms = log_marginals(b, prior, se, selection)
    return array_module(terms).sum(terms)

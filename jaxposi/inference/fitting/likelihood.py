"""The marginal likelihood of a table under any proper prior."""

from typing import Any

import jax.numpy as jnp

from jaxposi.inference.fitting.shortfall import admitting_bounds, is_far_short
from jaxposi.inference.kernel.acceptance import log_region_mass
from jaxposi.inference.kernel.tilted import Tilted
from jaxposi.inference.posteriors.summary_job import Row, Summary
from jaxposi.model.priors import Prior, check_prior
from jaxposi.model.rules import as_rule
from jaxposi.numerics import normal
from jaxposi.numerics.precision import Array, array_module, as_array, broadcast_shape, by_precision
from jaxposi.numerics.rows.mapping import map_rows


class _LogMarginal(Summary):
    """Each row's `log m(b) / Pr(S)`, and zero for a bad row."""

    integrals = 4

    def values(self, posterior: Tilted, row: Row) -> Array:
        log_density = posterior.moments().log_mass - normal.LOG_SQRT_2PI
        if row.rule is None and posterior.prior.is_normalised:
            return log_density
        # Neither term is normalised for a custom prior, so its mass cancels.
        return log_density - self._log_selected(posterior, row)

    def _log_selected(self, posterior: Tilted, row: Row) -> Array:
        z, rule = row.b / row.se, as_rule(0.0) if row.rule is None else row.rule
        lower, upper, _ = admitting_bounds(z, *row.bounds(z), rule.inside)
        return log_region_mass(posterior.prior, lower, upper, rule.inside, posterior.se)

    def finish(self, values: Array, rows: Row, shared: Prior) -> Array:
        z = jnp.broadcast_to(rows.b / rows.se, values.shape)
        if rows.rule is not None:
            shortfall = admitting_bounds(z, *rows.bounds(z), rows.rule.inside)[2]
            values = jnp.where(is_far_short(shortfall, z), -jnp.inf, values)
        return jnp.where(rows.is_usable(), values - jnp.log(rows.se), 0)

    def tolerance(self, values: Array, rows: Row) -> Array:
        return by_precision(values, 1e-9, 1e-5) * (1 + jnp.abs(values))


def log_likelihood(b: Any, prior: Prior, se: Any = 1.0, selection: Any = None) -> Array:
    """`Σ log m(b) / Pr(S)`, where m is the marginal density of b when effects are drawn from the prior.

    The density is that of b itself whatever the prior's units, so priors in either units compare.
    As in `fit`, rows with a missing or infinite b, or without a positive se, are left out.

    Args:
        b: The estimates.
        prior: Any proper prior. The result is differentiable in its parameters.
        se: The standard errors.
        selection: The rule that every row passed, if the table holds only hits. A row that falls a
            little short, as rounded numbers do, has its own z as the bound. One that falls short by
            more than half of its |z|, and by more than 0.3, makes the result `-inf`.

    >>> import jaxposi as jp
    >>> round(float(jp.log_likelihood([0.0, 2.0], jp.NormalMixture([1.0], [1.0]))), 4)
    -3.531
    """
    check_prior(prior, "random", needs_proper="the likelihood")
    row = Row(as_array(b, "b"), None if selection is None else as_rule(selection), as_array(se, "se"))
    broadcast_shape(b=row.b, se=row.se, selection=row.rule)
    terms = map_rows(_LogMarginal(False, None), row, prior)
    return array_module(terms).sum(terms)

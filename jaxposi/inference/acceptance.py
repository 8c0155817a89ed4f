"""How a prior's mass divides between the selected and the rest."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.tilted import Tilted
from jaxposi.inference.tilts import Acceptance
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.moments import Moments, log_total, zero_with_slope
from jaxposi.numerics.normal import far_away
from jaxposi.numerics.precision import Array


def acceptance_parts(prior: Prior, lower: Array, upper: Array, se: Array) -> Moments:
    """The prior's moments jointly with z falling below, between and above the bounds (leading axis)."""
    far = jnp.full_like(lower, far_away(lower))
    # An empty interval gets a sliver of width, so that it has a mean and the derivatives are right.
    sliver = lax.stop_gradient(
        jnp.where(lower == upper, 2 * jnp.finfo(lower.dtype).eps * jnp.abs(upper) + 1e-20, 0)
    )
    starts, ends = jnp.stack([-far, lower, upper]), jnp.stack([lower, upper + sliver, far])
    is_void = (ends <= -far) | (starts >= far)
    tilt = Acceptance(jnp.where(is_void, 0, starts), jnp.where(is_void, 1, ends))
    parts = Tilted(prior, tilt, jnp.broadcast_to(se, starts.shape)).moments()
    is_sliver = jnp.stack([jnp.zeros_like(sliver), sliver, jnp.zeros_like(sliver)]) > 0
    factor = jnp.where(is_sliver, zero_with_slope(parts.factor), parts.factor)
    return parts._replace(factor=jnp.where(is_void, 0, factor))


def selected_parts(rule: Rule, like: Array) -> Array:
    """Which of the three `acceptance_parts` the rule selects."""
    return (np.array([False, True, False]) == rule.inside).reshape(3, *[1] * like.ndim)


def log_selection_probability(parts: Moments, rule: Rule) -> Array:
    """`log Pr(S)`. Dividing by the sum of the parts normalises a custom prior."""
    chosen = jnp.where(selected_parts(rule, parts.factor[0]), parts.factor, 0)
    return log_total(parts.exponent, chosen) - log_total(parts.exponent, parts.factor)

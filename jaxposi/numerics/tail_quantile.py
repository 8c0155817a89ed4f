"""The normal quantile of a probability too small to hold."""

import jax.numpy as jnp
from jax.scipy.special import ndtri

from jaxposi.numerics.normal import LOG_SQRT_2PI
from jaxposi.numerics.precision import Array, by_precision


def tail_quantile(log_probability: Array) -> Array:
    """The x with `log Pr(Z ≥ x) = log_probability`."""
    underflow = by_precision(log_probability, -700.0, -80.0)
    is_tiny = log_probability < underflow
    # Mills' series, solved for x² by substitution.
    lead = -2 * (jnp.where(is_tiny, log_probability, underflow) + LOG_SQRT_2PI)
    square = lead - jnp.log(lead)
    square = lead - jnp.log(square) - 2 / square
    square = lead - jnp.log(square) - (2 - 5 / square) / square
    return jnp.where(is_tiny, jnp.sqrt(square), -ndtri(jnp.exp(jnp.where(is_tiny, -1, log_probability))))

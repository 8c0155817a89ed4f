"""Fits a polynomial to each of a table's cells, and estimates its error."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree, static
from jaxposi.numerics.rows.jobs import SmoothJob
from jaxposi.numerics.rows.polynomials import stencil


class Fits(Pytree):
    coefficients: Array  # (cells, terms, values * lanes)
    errors: Array  # (cells, axes): the worst error in tolerances, shared out among the axes
    structure: Any = static()  # of the core's values
    shapes: tuple[tuple[int, ...], ...] = static()  # of those values, less the axis of the rows


def fit_cells(job: SmoothJob, dimensions: int, values: Any, rows: Any) -> Fits:
    """The polynomials through the core's values at the stencil's points, one cell after another."""
    leaves, structure = jax.tree.flatten(values)
    dtype = leaves[0].dtype
    rule = jax.tree.map(lambda matrix: jnp.asarray(matrix, dtype), stencil(dimensions))
    points = rule.points.shape[1]

    def by_cell(leaf: Array) -> Array:
        return leaf.reshape(*leaf.shape[:-1], -1, points) if leaf.ndim else leaf

    def stacked(tree: Any) -> Array:
        return jnp.concatenate([leaf.reshape(-1, *leaf.shape[-2:]) for leaf in jax.tree.leaves(tree)])

    values, rows = jax.tree.map(by_cell, (values, rows))
    allowed = stacked(job.tolerance(values, rows)).min(-1, keepdims=True) + jnp.finfo(dtype).tiny

    # Taking out a cell's first value keeps a constant exact, and spares float32 a large offset.
    values = stacked(values)
    offset, exact = values[..., 0], lax.Precision.HIGHEST
    # The constant matrix goes on the left, since a CPU repacks the right operand in every call.
    series = jnp.tensordot(rule.to_chebyshev, (values - offset[..., None]).T, 1, precision=exact)
    coefficients = jnp.tensordot(rule.to_terms, series, 1, precision=exact).transpose(2, 0, 3, 1)
    coefficients = coefficients.at[:, -1, :, 0].add(offset.T)
    errors = jnp.tensordot(rule.blame.T, jnp.abs(series), 1, precision=exact).T / allowed
    errors = jnp.where(jnp.isfinite(errors), errors, jnp.inf)
    worst = errors.sum(-1, keepdims=True)
    errors = jnp.where(worst == worst.max(0), errors, 0).max(0)
    shapes = tuple(leaf.shape[:-1] for leaf in leaves)
    return Fits(coefficients.reshape(*coefficients.shape[:2], -1), errors, structure, shapes)

"""The normal mixture that a table of estimates supports."""

import math
from typing import Any

import jax
import numpy as np
from scipy.special import log_ndtr

from jaxposi.inference.fitting.bins import Bins
from jaxposi.inference.fitting.cells import Cells, signed_root
from jaxposi.inference.fitting.shortfall import MOST_STRAYS
from jaxposi.inference.fitting.weights import best_weights
from jaxposi.model.families import NormalMixture
from jaxposi.model.rules import as_rule
from jaxposi.numerics.precision import Array, as_array, broadcast_shape

DEFAULT_UNITS = "z"
_PSEUDO_ROWS = 2.0
_MOST_SCALES = 60


def fit(b: Any, se: Any = 1.0, selection: Any = None, units: str = DEFAULT_UNITS) -> NormalMixture:
    """Fits a prior to the estimates: a point mass at zero and zero-mean normals on a grid of scales.

    The weights maximise `log_likelihood` plus a penalty worth two rows, spread evenly over the
    components, so that a small table never collapses to a point mass. Rows with a missing or
    infinite b, or without a positive se, are left out. Large inputs are binned where they lie, so
    sharded arrays are not gathered. Use the result with `kind="random"`: it already accounts for
    selection, and the fixed kind would shrink twice.

    Args:
        b: The estimates.
        se: Their standard errors.
        selection: The rule that every row passed, if the table holds only hits. For a row that
            falls a little short, as rounded numbers do, the rule is eased to admit it.
        units: `"z"` fits a prior on β / se, which suits rows in any mix of units. `"effect"` fits
            a prior on β, which assumes that effects are unrelated to their standard errors.

    Returns:
        A `NormalMixture` with NumPy parameters, which calls in either precision accept.

    Raises:
        ValueError: If no row is usable, many are far from passing `selection`, or an input is traced.
        RuntimeError: If the weights do not converge.

    >>> prior = fit([0.1, -0.4, 3.2, 0.7, -2.9], se=1.0)
    >>> prior.units, float(prior.scales[0])
    ('z', 0.0)
    """
    if units not in ("effect", "z"):
        raise ValueError(f"units must be 'effect' or 'z', not {units!r}")
    b, se = as_array(b, "b"), as_array(se, "se")
    rule = as_rule(0.0 if selection is None else selection)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((b, se, rule))):
        raise ValueError(
            "fit takes its grid of scales from the data, so it cannot run under jit, vmap or grad; "
            "fit outside, or differentiate log_likelihood"
        )
    broadcast_shape(b=b, se=se, selection=rule)
    bins = Bins(by_se=units == "effect", inside=rule.inside)
    bins.add(b, se, rule)
    return fit_bins(bins)


def fit_bins(bins: Bins) -> NormalMixture:
    """Fits rows that were collected batch by batch."""
    cells = bins.cells()
    _check(cells)
    log_scales = _log_scales(cells)
    # The variance of z under each component.
    log_variance = np.logaddexp(0, 2 * (log_scales[:, None] - cells.log_se))
    precision = np.exp(-log_variance / 2)
    log_density = -(log_variance + cells.z_square * precision**2) / 2
    log_probability = _log_selected(cells, precision, bins.inside)
    weights = best_weights(cells.rows, _relative(log_density), _relative(log_probability), _PSEUDO_ROWS)
    return NormalMixture(weights, np.exp(log_scales), units="effect" if bins.by_se else "z")


def _check(cells: Cells) -> None:
    rows, strays = cells.rows.sum(), cells.strays.sum()
    if rows == 0:
        raise ValueError("there is no row with a finite b and a positive se to fit a prior to")
    if strays > MOST_STRAYS * rows:
        raise ValueError(
            f"selection must be a rule that every row passed, but {strays:,.0f} of {rows:,.0f} rows "
            "are far from passing it"
        )


def _log_scales(cells: Cells) -> Array:
    """Zero, then steps of √2 from a tenth of the least se to twice the largest effect in sight."""
    smallest = cells.log_se.min() + math.log(0.1)
    largest = math.log(2) + (cells.log_se + np.log(np.maximum(cells.z_square - 1, 1)) / 2).max()
    step = max(math.log(2) / 2, (largest - smallest) / (_MOST_SCALES - 1))
    return np.append(-np.inf, smallest + step * np.arange(math.ceil((largest - smallest) / step - 1e-9) + 1))


def _log_selected(cells: Cells, precision: Array, inside: bool) -> Array:
    """The log probability that z is selected, where z has mean zero and `1 / precision` as its sd."""
    if not (inside or cells.upper.any() or cells.lower.any()):
        return np.zeros_like(precision)
    upper, lower = signed_root(cells.upper) * precision, -signed_root(cells.lower) * precision
    if not inside:
        return np.logaddexp(log_ndtr(-upper), log_ndtr(lower))
    below_upper = log_ndtr(upper)
    return below_upper + np.log(np.maximum(-np.expm1(log_ndtr(lower) - below_upper), 1e-300))


def _relative(logarithms: Array) -> Array:
    return np.exp(logarithms - logarithms.max(0))

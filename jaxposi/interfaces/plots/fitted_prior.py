"""A prior over the data that it should explain."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.fitting.likelihood import log_likelihood
from jaxposi.inference.joint import adjusted_prior_logpdf
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.interfaces.plots.thinning import evenly_ranked
from jaxposi.model.priors import Prior, check_prior
from jaxposi.model.rules import Rule, as_rule
from jaxposi.numerics.precision import Array, broadcast_shape, call_in_precision

_POINTS, _STAND_INS = 400, 128


def fitted_prior(
    b: Any, prior: Prior, se: Any = 1.0, selection: Any = None, *, ax: Axes | None = None
) -> Axes:
    """A histogram of `z = b / se`, the density of z that the prior predicts, and the prior itself.

    A prior fits if its prediction follows the histogram. The scale is logarithmic, since the tails
    decide how much the selected rows shrink. Bad rows are left out.

    Args:
        b: The estimates.
        prior: Any proper prior. It is drawn as the density of β / se.
        se: The standard errors.
        selection: The rule that every row passed, if the table holds only hits.
        ax: Where to draw.
    """
    check_prior(prior, "random", needs_proper="the density of the data")
    prior, rule = inputs.host_prior(prior), as_rule(0.0 if selection is None else selection)
    b, se = eager_array(b, "b", finite=False), eager_array(se, "se", finite=False)
    rule = inputs.on_host(rule, "selection")
    shape = broadcast_shape(b=b, se=se, selection=rule)
    with np.errstate(all="ignore"):
        z = np.broadcast_to(b / se, shape)
    rows = np.flatnonzero(np.isfinite(z) & np.isfinite(se) & (se > 0) & rule.is_valid())
    if not len(rows):
        raise ValueError("there is no row with a finite b and a positive se to draw")
    z = z.flat[rows]
    setting = inputs.take_rows((se if prior.units == "effect" else np.ones(()), rule), shape, rows)
    if varying := [leaf for leaf in jax.tree.leaves(setting) if leaf.ndim]:
        setting = inputs.take_rows(setting, z.shape, evenly_ranked(_STAND_INS, *varying))
    se, rule = jax.tree.map(np.atleast_1d, setting)

    edges = _edges(z, rule)
    counts, one_row = np.histogram(z, edges)[0], 1 / (len(z) * (edges[1] - edges[0]))
    x = np.linspace(edges[0], edges[-1], _POINTS)[:, None]
    predicted = np.exp(call_in_precision(_log_marginal, x * se, se, rule, prior)) * se * rule.contains(x)
    effects = np.exp(adjusted_prior_logpdf(x * se, 0.0, prior, se, kind="fixed")) * se

    ax = canvas.axes_or_new(ax)
    beyond = len(z) - counts.sum()
    label = f"data ({100 * beyond / len(z):.2g}% beyond the axis)" if beyond else "data"
    ax.stairs(counts * one_row, edges, fill=True, color=canvas.PALE, label=label)
    ax.plot(x, predicted.mean(1), color=canvas.BLUE, label="predicted by the prior")
    ax.plot(x, effects.mean(1), "--", color=canvas.RED, label=_prior_label(prior))
    peak = max(counts.max() * one_row, np.nanmax(predicted.mean(1), initial=0), one_row)
    bottom = min(one_row * np.min(counts, where=counts > 0, initial=len(z)) / 4, 3e-3)
    # The top quarter is left for the legend.
    ax.set(xlim=(edges[0], edges[-1]), ylim=(bottom, peak * (peak / bottom) ** 0.35), yscale="log")
    return canvas.finish(ax, "z = b / se", "density", loc="upper left")


@jax.jit
def _log_marginal(b: Array, se: Array, rule: Rule, prior: Prior) -> Array:
    """Each term of `log_likelihood`, before they are summed."""
    shape = broadcast_shape(b=b, se=se, selection=rule)
    flat = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), (b, se, rule))
    return jax.vmap(lambda b, se, rule: log_likelihood(b, prior, se, rule))(*flat).reshape(shape)


def _edges(z: np.ndarray, rule: Rule) -> np.ndarray:
    """Bins around zero that a few extreme rows do not stretch. A lone threshold falls on an edge."""
    size = np.abs(z)
    reach = max(4, min(size.max(), max(12, 2 * np.quantile(size, 0.99, method="lower"))))
    width = reach / np.clip(2 * len(z) ** (1 / 3), 8, 60)
    cuts = np.unique(np.abs(np.concatenate([np.ravel(bound) for bound in rule.bounds()])))
    cuts = cuts[(cuts > width / 2) & np.isfinite(cuts)]
    if len(cuts) == 1:
        width = cuts[0] / np.ceil(cuts[0] / width)
    bins = int(reach / width) + 1
    return width * np.arange(-bins, bins + 1)


def _prior_label(prior: Prior) -> str:
    pieces = inputs.host_pieces(prior)
    if not (mass := pieces.weight[pieces.scale == 0].sum()):
        return "prior on β / se"
    place = "in point masses" if pieces.loc[pieces.scale == 0].any() else "at zero"
    return f"prior on β / se,\nplus {100 * mass:.3g}% {place}"

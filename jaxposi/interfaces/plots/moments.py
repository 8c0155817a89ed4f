"""The posterior mean and variance as functions of the estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxposi.inference.posteriors.posterior import posterior
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.model.priors import Prior


def posterior_mean(
    selection: Any,
    prior: Prior,
    se: float | None = None,
    *,
    kinds: Sequence[str] | None = None,
    b: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior mean against the estimate b, for each kind.

    Where b is not selected, the fixed kind conditions on that instead, so its curve jumps at the
    threshold. That part is dotted, and may run off the plot.

    Args:
        selection: One two-sided threshold on |z|, or one rule.
        prior: The prior on β.
        se: One standard error.
        kinds: The kinds to draw. The default is both, or the fixed kind alone for a flat prior.
        b: The estimates to draw at. The default reaches four standard errors past the thresholds.
        ax: Where to draw.
    """
    return _draw(selection, prior, se, kinds, b, ax, is_mean=True)


def posterior_variance(
    selection: Any,
    prior: Prior,
    se: float | None = None,
    *,
    kinds: Sequence[str] | None = None,
    b: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior variance against the estimate b. The arguments are those of `posterior_mean`."""
    return _draw(selection, prior, se, kinds, b, ax, is_mean=False)


def _draw(
    selection: Any, prior: Prior, se: Any, kinds: Any, b: Any, ax: Axes | None, *, is_mean: bool
) -> Axes:
    prior = inputs.host_prior(prior)
    rule, se = inputs.one_setting(selection, se, prior)
    if kinds is None:
        kinds = ("random", "fixed") if prior.family.is_proper else ("fixed",)
    b = se * np.linspace(*inputs.window(rule, 4), 512) if b is None else inputs.grid(b, "b")
    curves = {
        kind: posterior(b, rule, prior, se, kind=kind).moments()[0 if is_mean else 1]
        for kind in ([kinds] if isinstance(kinds, str) else kinds)
    }
    selected, unadjusted = rule.contains(b / se), b if is_mean else np.full_like(b, se**2)

    ax = canvas.axes_or_new(ax)
    ax.plot(b, unadjusted, color=canvas.GREY, linewidth=0.8, label="unadjusted")
    for kind, values in curves.items():
        solid, colour = selected | (kind == "random"), canvas.KIND_COLOURS[kind]
        ax.plot(b, np.where(solid, values, np.nan), color=colour, label=kind)
        if not solid.all():
            missed = np.where(solid, np.nan, values)
            ax.plot(b, missed, ":", color=colour, label=f"{kind}, given not selected")

    # Near a threshold the curves can be enormous, and would flatten the rest.
    reach = 1.5 * np.abs(b).max() if is_mean else 8 * se**2
    bottom, top = ax.get_ylim()
    top = min(top, reach)
    ax.set(xlim=(b[0], b[-1]), ylim=(max(bottom, -reach), top) if is_mean else (0, 1.3 * top))
    canvas.shade_unselected(ax, rule, se)
    if is_mean:
        return canvas.finish(ax, "estimate b", "posterior mean", loc="upper left")
    return canvas.finish(ax, "estimate b", "posterior variance", loc="upper center", ncols=2)

"""The truncated joint density of the estimate and the effect."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from numpy.typing import ArrayLike

from jaxposi.inference.joint import joint_logpdf
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.model.priors import Prior

_POINTS = 400


def joint_density(
    selection: Any,
    prior: Prior,
    se: float | None = None,
    *,
    kind: str,
    b: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The truncated joint density of the estimate and the effect. A vertical slice is a posterior.

    The shade follows the cube root of the density, so that tails stay visible. A point mass of
    the prior has no density, and is a dashed line.

    Args:
        selection: One two-sided threshold on |z|, or one rule.
        prior: The prior on β.
        se: One standard error.
        kind: `"fixed"` or `"random"`.
        b: The grid of estimates. The default covers the thresholds and the bulk of the prior.
        beta: The grid of effects, with the same default.
        ax: Where to draw.
    """
    prior = inputs.host_prior(prior)
    rule, se = inputs.one_setting(selection, se, prior)
    pieces = inputs.host_pieces(prior, se)
    centre = np.average(pieces.loc, weights=pieces.weight)
    spread = np.sqrt(np.average((pieces.loc - centre) ** 2 + pieces.scale**2, weights=pieces.weight))
    start, stop = np.multiply(inputs.window(rule, 4), se)
    default = np.linspace(min(start, centre - 3 * spread), max(stop, centre + 3 * spread), _POINTS)
    b = default if b is None else inputs.grid(b, "b")
    beta = default if beta is None else inputs.grid(beta, "beta")
    density = np.exp(joint_logpdf(beta[:, None], b, rule, prior, se, kind=kind))

    ax = canvas.axes_or_new(ax)
    unselected = np.broadcast_to(~rule.contains(b / se), density.shape)
    shown = np.ma.masked_where(unselected, density)
    ax.pcolormesh(b, beta, shown, cmap="Blues", norm=PowerNorm(1 / 3, vmin=0), rasterized=True)
    ax.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8, label="β = b")
    for index, place in enumerate(inputs.point_masses(pieces)):
        ax.axhline(place, color=canvas.BLUE, linestyle="--", label=None if index else "point mass")
    ax.set(xlim=(b[0], b[-1]), ylim=(beta[0], beta[-1]), title=f"{kind} kind")
    canvas.shade_unselected(ax, rule, se)
    return canvas.finish(ax, "estimate b", "effect β", loc="upper left")

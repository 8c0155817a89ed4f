"""The density of one posterior, and the truncated joint density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.joint import joint_logpdf
from jaxposi.inference.posterior import Posterior
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.model.priors import Pieces, Prior
from jaxposi.numerics.precision import eager_float64

_POINTS = 400


def host_pieces(prior: Prior, se: float = 1.0) -> Pieces:
    """The prior's pieces as NumPy vectors, placed and scaled in the units of the effect."""
    with eager_float64():
        pieces = Pieces(*map(np.asarray, prior.pieces(np.zeros(()))))
    unit = se if prior.units == "z" else 1.0
    return pieces._replace(loc=pieces.loc * unit, scale=pieces.scale * unit)


def _point_masses(pieces: Pieces) -> np.ndarray:
    return np.unique(pieces.loc[(pieces.scale == 0) & (pieces.weight > 0)])


def posterior_density(
    post: Posterior, *, level: float = 0.95, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The density of one posterior, shaded over its equal-tailed interval.

    A point mass is a dashed line, with its probability in the legend. Call again with the same
    `ax` to overlay another posterior.

    Args:
        post: The result of `jaxposi.posterior` for one estimate.
        level: The level of the shaded interval.
        label: The name in the legend. The default is the kind.
        ax: Where to draw.
    """
    post, tail = inputs.host_posterior(post), (1 - fraction(level, "level")) / 2
    if (rows := np.prod(post.shape, dtype=int)) != 1:
        raise ValueError(f"post must be the posterior of one estimate, not of {rows:,}")
    # Points at quantiles resolve a narrow peak, and evenly spaced ones a long tail.
    outermost = min(tail, 5e-4)
    quantiles = post.ppf(np.r_[tail, 1 - tail, np.linspace(outermost, 1 - outermost, _POINTS)]).ravel()
    if not np.isfinite(quantiles).all():
        raise ValueError("post has no density: its b or se is bad, or the posterior is improper")
    se, (lower, upper) = post.se.item(), quantiles[:2]
    start, stop = quantiles.min(), quantiles.max()
    margin = 0.05 * (stop - start) or se
    x = np.sort(np.r_[quantiles, np.linspace(start - margin, stop + margin, _POINTS)])
    density = np.exp(post.logpdf(x)).ravel()

    ax = canvas.axes_or_new(ax)
    (line,) = ax.plot(x, density, label=canvas.literal(post.kind if label is None else label))
    colour = line.get_color()
    ax.fill_between(x, density, where=(x >= lower) & (x <= upper), color=colour, alpha=0.2, linewidth=0)
    for place in _point_masses(host_pieces(post.prior, se)):
        below, above = post.cdf(place + 1e-9 * se * np.array([-1, 1])).ravel()
        ax.axvline(place, color=colour, linestyle="--", label=f"Pr(β = {place:.3g}) = {above - below:.3g}")
    ax.set_ylim(0, 1.05 * ax.dataLim.y1 or 1)
    return canvas.finish(ax, "effect β", "posterior density")


def joint_density(
    selection: Any,
    prior: Prior,
    se: float = 1.0,
    *,
    kind: str,
    b: Any = None,
    beta: Any = None,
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
    (rule, se), prior = inputs.one_setting(selection, se), inputs.host_prior(prior)
    pieces = host_pieces(prior, se)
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
    for index, place in enumerate(_point_masses(pieces)):
        ax.axhline(place, color=canvas.BLUE, linestyle="--", label=None if index else "point mass")
    ax.set(xlim=(b[0], b[-1]), ylim=(beta[0], beta[-1]), title=f"{kind} kind")
    canvas.shade_unselected(ax, rule, se)
    return canvas.finish(ax, "estimate b", "effect β", loc="upper left")

"""The density of one posterior."""

import numpy as np
from matplotlib.axes import Axes

from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.interfaces.plots import canvas, inputs

_POINTS = 400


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
    for place in inputs.point_masses(inputs.host_pieces(post.prior, se)):
        below, above = post.cdf(place + 1e-9 * se * np.array([-1, 1])).ravel()
        ax.axvline(place, color=colour, linestyle="--", label=f"Pr(β = {place:.3g}) = {above - below:.3g}")
    ax.set_ylim(0, 1.05 * ax.dataLim.y1 or 1)
    return canvas.finish(ax, "effect β", "posterior density")

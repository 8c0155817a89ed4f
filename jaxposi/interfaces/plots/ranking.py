"""The rows with the largest corrected estimates, in order."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxposi.inference.eager_arguments import fraction, whole_number
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.interfaces.plots import canvas, inputs


def ranking(
    post: Posterior,
    labels: ArrayLike | None = None,
    *,
    top: int = 20,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The largest posterior means with their intervals, beside the raw estimates.

    Bad rows are left out, and so are unselected rows under the fixed kind.

    Args:
        post: The result of `jaxposi.posterior`, of any shape.
        labels: A name for each row. By default they are numbered from 0.
        top: How many rows to draw.
        level: The level of the equal-tailed intervals.
        ax: Where to draw.
    """
    post, top, level = inputs.host_posterior(post), whole_number(top, "top"), fraction(level, "level")
    mean = np.ravel(post.mean())
    labels = np.arange(len(mean)) if labels is None else np.ravel(labels)
    if len(labels) != len(mean):
        raise ValueError(f"labels has {len(labels):,} entries, but post has {len(mean):,} rows")
    rows = np.flatnonzero(np.isfinite(mean) & (np.ravel(post.selected) | (post.kind == "random")))
    count, rows = len(rows), rows[np.argsort(-mean[rows], kind="stable")[:top]]
    best = inputs.take_posterior(post, rows)

    ax, y = canvas.axes_or_new(ax), np.arange(len(rows))
    ax.plot(best.b, y, "x", color=canvas.GREY, label="raw estimate")
    ax.hlines(y, *best.interval(level), color=canvas.BLUE, label=f"{100 * level:g}% interval")
    ax.plot(mean[rows], y, "o", color=canvas.BLUE, markersize=4, label="posterior mean")
    ax.set_yticks(y, [canvas.literal(label) for label in labels[rows]])
    # The space above the first row is for the legend.
    ax.set_ylim(len(rows) - 0.4, -1.1 - 0.05 * len(rows))
    ax.set_title(f"the first {len(rows):,} of {count:,}" if count > len(rows) else "")
    return canvas.finish(ax, "effect", "", loc="upper center", ncols=3)

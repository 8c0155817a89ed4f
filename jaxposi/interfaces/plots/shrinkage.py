"""Adjusted estimates against raw ones."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxposi.arrays import Bools, Floats, Ints
from jaxposi.inference.eager_arguments import fraction
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.interfaces.plots.thinning import one_per_cell

_CELLS, _MOST_INTERVALS = 400, 60


class Marks(NamedTuple):
    """Rows as they are drawn."""

    b: Floats
    mean: Floats
    selected: Bools
    lower: Floats
    upper: Floats

    def take(self, rows: Ints) -> "Marks":
        return Marks._make(column[rows] for column in self)


def distinct_rows(b: Floats, mean: Floats, selected: Bools) -> Ints:
    """The rows that have a result, less those that would be drawn on top of another."""
    kept, has_result = [], np.isfinite(mean)
    for rows in np.flatnonzero(has_result & selected), np.flatnonzero(has_result & ~selected):
        kept.append(rows if len(rows) <= _CELLS else rows[one_per_cell(_CELLS, b[rows], mean[rows])])
    return np.concatenate(kept)


def _rows_with_intervals(b: Floats, selected: Bools) -> Ints:
    rows = np.flatnonzero(selected | (len(b) <= _MOST_INTERVALS))
    return rows if len(rows) <= _MOST_INTERVALS else rows[one_per_cell(_MOST_INTERVALS, b[rows])]


def shrinkage(post: Posterior, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Each posterior mean against its raw estimate, with intervals.

    In a large table, points that would hide each other are drawn once, and up to 60 selected rows
    across the range get an interval. Bad rows are left out, and so are unselected rows under the
    fixed kind.

    Args:
        post: The result of `jaxposi.posterior`, of any shape.
        level: The level of the equal-tailed intervals.
        ax: Where to draw.
    """
    post, level = inputs.host_posterior(post), fraction(level, "level")
    selected = np.ravel(post.selected)
    rows: Ints = np.flatnonzero(selected | (post.kind == "random"))
    post, selected = inputs.take_posterior(post, rows), selected[rows]
    b, mean = post.b, post.mean()
    rows = distinct_rows(b, mean, selected)
    marks = Marks(b[rows], mean[rows], selected[rows], *np.full((2, len(rows)), np.nan))
    few = _rows_with_intervals(marks.b, marks.selected)
    marks.lower[few], marks.upper[few] = inputs.take_posterior(post, rows[few]).interval(level)
    return draw_marks(marks, level, canvas.axes_or_new(ax))


def draw_marks(marks: Marks, level: float, ax: Axes) -> Axes:
    is_crowded = len(marks.b) > _CELLS
    style: dict[str, Any] = {
        "markersize": 2 if is_crowded else 4,
        "markeredgewidth": 0,
        "rasterized": is_crowded,
    }
    for rows, colour, label in (
        (~marks.selected, canvas.PALE, "not selected"),
        (marks.selected, canvas.BLUE, "selected"),
    ):
        if rows.any():
            ax.plot(marks.b[rows], marks.mean[rows], "o", color=colour, label=label, **style)
    few = marks.take(_rows_with_intervals(marks.b, marks.selected))
    if len(few.b):
        some = " (some rows)" if len(few.b) < marks.selected.sum() else ""
        label = f"{100 * level:g}% interval{some}"
        ax.vlines(few.b, few.lower, few.upper, color="black", alpha=0.25, linewidth=1, zorder=1, label=label)
    if not len(marks.b):
        ax.text(0.5, 0.75, "no row has a result", horizontalalignment="center", transform=ax.transAxes)
    # The guides must not stretch the axes to zero, which rates and scores lie far from.
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.axhline(0, color=canvas.PALE, linewidth=0.8, zorder=0)
    ax.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8, linestyle="--", label="no shrinkage")
    ax.locator_params("x", nbins=7)  # small effects have long tick labels
    return canvas.finish(ax, "estimate b", "posterior mean", loc="upper left")

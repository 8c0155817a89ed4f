"""The intervals of a regression, side by side."""

import numpy as np
from matplotlib.axes import Axes

from jaxposi.inference.regression.result import RegressionFit
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.interfaces.plots import canvas

MOST_TERMS = 30
_LONGEST_NAME = 32
# The label, the centre's column, the prefix of the ends' columns, and the colour.
_INTERVALS = (
    ("adjusted", "post_mean", "post", canvas.BLUE),
    ("naive", "estimate", "naive", canvas.GREY),
    ("PoSI", "estimate", "posi", canvas.RED),
)


def coefficients(
    fit: RegressionFit | CoefficientTable, *, standardize: bool = False, ax: Axes | None = None
) -> Axes:
    """The adjusted and naive intervals of the selected coefficients, and PoSI's if the summary has them.

    Of more than 30 coefficients, the 30 with the largest |z| are drawn.

    Args:
        fit: The result of `jaxposi.regression`, or its `summary(level)` for a level other than 95%.
        standardize: Whether to draw each coefficient in its own standard errors, which suits
            columns in different units.
        ax: Where to draw.
    """
    table = fit.summary() if isinstance(fit, RegressionFit) else fit
    if not isinstance(table, CoefficientTable):
        raise ValueError(f"fit must be the result of jaxposi.regression, not {type(fit).__name__}")
    rows = np.sort(np.argsort(-np.abs(table["estimate"] / table["se"]))[:MOST_TERMS])
    unit = table["se"][rows] if standardize else 1

    ax = canvas.axes_or_new(ax)
    ax.axvline(0, color=canvas.PALE, linewidth=0.8)
    shown = [interval for interval in _INTERVALS if f"{interval[2]}_lower" in table.columns]
    for index, (label, centre, prefix, colour) in enumerate(shown):
        y = np.arange(len(rows)) + 0.22 * (index - (len(shown) - 1) / 2)
        lower, upper = (table[f"{prefix}_{end}"][rows] / unit for end in ("lower", "upper"))
        ax.hlines(y, lower, upper, color=colour, label=label)
        ax.plot(table[centre][rows] / unit, y, "o", color=colour, markersize=3.5)
    ax.set_yticks(range(len(rows)), [canvas.literal(_shortened(table.names[row])) for row in rows])
    # The space above the first coefficient is for the legend.
    ax.set_ylim(len(rows) - 0.4, -1.1 - 0.03 * len(rows))
    if not table.names:
        ax.set_title("no column was selected")
    elif len(table.names) > len(rows):
        ax.set_title(f"the strongest {len(rows)} of {len(table.names):,} selected columns")
    xlabel = "coefficient / standard error" if standardize else "coefficient"
    return canvas.finish(ax, xlabel, "", loc="upper center", ncols=3)


def _shortened(name: str) -> str:
    """Names that share a start often differ at the end, so the middle goes."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"

"""What all plots share: their Axes, colours and treatment of text."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxposi.model.rules import Rule

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, RED, GREEN, GREY, PALE = "#0072b2", "#d55e00", "#009e73", "#666666", "#c8c8c8"
KIND_COLOURS = {"random": BLUE, "fixed": RED}


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        # Importing pyplot picks a backend, which callers with their own Axes do not need.
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def finish(ax: Axes, xlabel: str, ylabel: str, **legend: Any) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"fontsize": "small", "edgecolor": "none", **legend})
    return ax


def literal(text: Any) -> str:
    """A user's text, written so that matplotlib shows it as it is."""
    text = str(text)
    text = (text if text.isprintable() else repr(text)).replace("$", r"\$")
    # A legend drops labels that start with an underscore.
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def shade_unselected(ax: Axes, rule: Rule, se: float) -> None:
    """Greys out the values of b, on the x axis, that the rule does not select."""
    left, right = ax.get_xlim()
    edges = np.unique(np.clip([left, *np.multiply(rule.bends(), se), right], left, right))
    spans = [span for span in itertools.pairwise(edges) if not rule.contains(np.mean(span) / se)]
    for index, span in enumerate(spans):
        ax.axvspan(*span, color="0.93", linewidth=0, zorder=0, label=None if index else "not selected")
    ax.set_xlim(left, right)

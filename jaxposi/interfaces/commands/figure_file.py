"""Writes a figure to a file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxposi.atomic import written_whole
from jaxposi.interfaces.commands.messages import report

_PANEL_WIDTH = 5.5


@contextmanager
def figure_file(path: Path, panels: int = 1, height: float = 4.2) -> Iterator[list[Axes]]:
    """Yields a row of Axes, and then writes them to `path`. It needs no display."""
    extension = path.suffix[1:].lower()
    # Text stays text: searchable in an SVG, and never handed to LaTeX.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}):
        figure = Figure((_PANEL_WIDTH * panels, height), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        with written_whole(path) as file, warnings.catch_warnings(record=True) as missing:
            warnings.filterwarnings("always", "Glyph .* missing")
            figure.savefig(file, format=extension, dpi=150)
    if extension != "svg" and any("Glyph" in str(warning.message) for warning in missing):
        report(f"The font lacks some characters, which are boxes in {path}. An .svg file keeps them.")
    report(f"Wrote {path}.")

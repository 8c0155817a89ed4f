"""The figures of `--plot`. A command imports this only when asked, since matplotlib is slow to load."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxposi.arrays import Floats
from jaxposi.atomic import written_whole
from jaxposi.inference.fitting.filters import Interval
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.interfaces.adjustment.columns import Adjustment, NewColumns
from jaxposi.interfaces.adjustment.rows import RowSample
from jaxposi.interfaces.adjustment.selection import own_cut
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.commands.messages import report
from jaxposi.interfaces.inputs.results_table import Batch
from jaxposi.interfaces.plots.coefficients import MOST_TERMS, coefficients
from jaxposi.interfaces.plots.fitted_prior import fitted_prior
from jaxposi.interfaces.plots.risk_curve import gain_curve, risk_curve
from jaxposi.interfaces.plots.shrinkage import Marks, distinct_rows, draw_marks
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule

_PANEL_WIDTH = 5.5
_MOST_ROWS = 1_000_000
_MARK_COLUMNS = ("estimate_used", "post_mean", "selected", "post_lower", "post_upper")


@contextmanager
def _figure_file(
    path: Path, panels: int = 1, height: float = 4.2, say: Callable[[str], None] = report
) -> Iterator[list[Axes]]:
    """Yields a row of Axes, and then writes them to `path` and says so. It needs no display."""
    extension = path.suffix[1:].lower()
    # Text stays text: searchable in an SVG, and never handed to LaTeX.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}):
        figure = Figure((_PANEL_WIDTH * panels, height), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        with written_whole(path) as file, warnings.catch_warnings(record=True) as missing:
            warnings.filterwarnings("always", "Glyph .* missing")
            figure.savefig(file, format=extension, dpi=150)
    if extension != "svg" and any("Glyph" in str(warning.message) for warning in missing):
        say(f"The font lacks some characters, which are boxes in {path}. An .svg file keeps them.")
    say(f"Wrote {path}.")


def write_risks(
    path: Path, prior: Prior, se: Floats, estimators: Sequence[str], options: dict[str, Any]
) -> None:
    with _figure_file(path, panels=len(estimators)) as axes:
        for estimator, ax in zip(estimators, axes, strict=True):
            risk_curve(prior, se, estimator=estimator, ax=ax, **options)
            ax.set_title(f"{estimator} estimator, {options['kind']} kind")


def write_gain(path: Path, prior: Prior, se: Floats, options: dict[str, Any]) -> None:
    with _figure_file(path) as (ax,):
        gain_curve(prior, se, ax=ax, **options)


def write_coefficients(path: Path, table: CoefficientTable, level: float) -> None:
    with _figure_file(path, height=2 + 0.35 * min(len(table.names), MOST_TERMS)) as (ax,):
        coefficients(table, standardize=True, ax=ax).figure.suptitle(f"{100 * level:g}% intervals")


class AdjustedTableFigure:
    """The prior over the data, unless it is flat, and the adjusted estimates against the raw ones.

    It is collected batch by batch, in bounded memory.
    """

    def __init__(self, survey: Survey, adjustment: Adjustment) -> None:
        self._survey, self._adjustment = survey, adjustment
        self._marks: Marks | None = None
        self._sample = RowSample(_MOST_ROWS)

    def add(self, batch: Batch, columns: NewColumns) -> None:
        marks = Marks(*(columns[name] for name in _MARK_COLUMNS))
        if self._marks is not None:
            marks = Marks._make(map(np.concatenate, zip(self._marks, marks, strict=True)))
        self._marks = marks.take(distinct_rows(marks.b, marks.mean, marks.selected))
        self._sample.add(self._adjustment.as_exact(batch, columns, ~np.isnan(columns["se_used"])))

    def _draw_account(self, ax: Axes) -> None:
        assert self._sample.rows
        model, survey = self._adjustment.model, self._survey
        rows = self._sample.rows._replace(b=self._sample.rows.b + model.null)
        prior, found = dataclasses.replace(model, null=0.0).prior_of(rows), survey.found.account.filter
        rule: Rule | None
        if isinstance(found, Interval) and (cut := own_cut(survey, "both")):
            rule = cut.rule(rows)
        else:
            rule = found.rule(rows.se) if found else None
        fitted_prior(rows.b, prior, rows.se, rule, ax=ax)
        is_sampled = survey.rows > _MOST_ROWS
        ax.set_title(f"The prior and {f'{len(rows.b):,} random rows' if is_sampled else 'the data'}")

    def write(self, path: Path, say: Callable[[str], None]) -> None:
        assert self._marks is not None
        is_proper = self._adjustment.model.prior.family.is_proper
        with _figure_file(path, panels=1 + is_proper, say=say) as axes:
            if is_proper:
                self._draw_account(axes[0])
            draw_marks(self._marks, self._adjustment.level, axes[-1])
            axes[-1].set_title(f"Adjusted estimates, {self._adjustment.model.kind} kind")

"""The figures of `--plot`. A command imports this only when asked, since matplotlib is slow to load."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxposi.inference.fitting.filters import Interval
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.interfaces.adjustment.columns import Adjustment
from jaxposi.interfaces.adjustment.passing import own_cut
from jaxposi.interfaces.adjustment.rows import Rows, joined_rows
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.commands.figure_file import figure_file
from jaxposi.interfaces.inputs.source import Batch
from jaxposi.interfaces.plots.coefficients import MOST_TERMS, coefficients
from jaxposi.interfaces.plots.fitted_prior import fitted_prior
from jaxposi.interfaces.plots.risk_curve import gain_curve, risk_curve
from jaxposi.interfaces.plots.shrinkage import Marks, distinct_rows, draw_marks
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Rule
from jaxposi.numerics.precision import Array

_MOST_ROWS = 1_000_000
_MARK_COLUMNS = ("estimate_used", "post_mean", "selected", "post_lower", "post_upper")


def write_risks(
    path: Path, prior: Prior, se: Array, estimators: Sequence[str], options: dict[str, Any]
) -> None:
    with figure_file(path, panels=len(estimators)) as axes:
        for estimator, ax in zip(estimators, axes, strict=True):
            risk_curve(prior, se, estimator=estimator, ax=ax, **options)
            ax.set_title(f"{estimator} estimator, {options['kind']} kind")


def write_gain(path: Path, prior: Prior, se: Array, options: dict[str, Any]) -> None:
    with figure_file(path) as (ax,):
        gain_curve(prior, se, ax=ax, **options)


def write_coefficients(path: Path, table: CoefficientTable, level: float) -> None:
    with figure_file(path, height=2 + 0.35 * min(len(table.names), MOST_TERMS)) as (ax,):
        coefficients(table, standardize=True, ax=ax).figure.suptitle(f"{100 * level:g}% intervals")


class AdjustedTableFigure:
    """The prior over the data, unless it is flat, and the adjusted estimates against the raw ones.

    It is collected batch by batch, in bounded memory.
    """

    def __init__(self, survey: Survey, adjustment: Adjustment) -> None:
        self._survey, self._adjustment = survey, adjustment
        self._marks: Marks | None = None
        self._sample: list[Rows] = []
        self._random = np.random.default_rng(0)

    def add(self, batch: Batch, columns: dict[str, Array]) -> None:
        marks = Marks(*(columns[name] for name in _MARK_COLUMNS))
        if self._marks is not None:
            marks = Marks(*map(np.concatenate, zip(self._marks, marks, strict=True)))
        self._marks = marks.take(distinct_rows(marks.b, marks.mean, marks.selected))

        for group in self._adjustment.calibration.groups(batch):
            group = group.take(self._random.random(len(group.index)) < _MOST_ROWS / self._survey.rows)
            # A rough row is drawn at the standard error that it was given.
            b, se = (columns[name][group.index - batch.start, None] for name in ("estimate_used", "se_used"))
            self._sample.append(group._replace(b=b, se=se, log_share=None))

    def _draw_account(self, ax: Axes) -> None:
        rows, survey = joined_rows(self._sample), self._survey
        prior, found = (
            dataclasses.replace(self._adjustment.model, null=0.0).prior_of(rows),
            survey.found.account.filter,
        )
        rule: Rule | None
        if isinstance(found, Interval) and (cut := own_cut(survey, "both")):
            rule = cut.rule(rows)
        else:
            rule = found.rule(rows.se) if found else None
        fitted_prior(rows.b, prior, rows.se, rule, ax=ax)
        is_sampled = survey.rows > _MOST_ROWS
        ax.set_title(f"The prior and {f'{len(rows.b):,} random rows' if is_sampled else 'the data'}")

    def write(self, path: Path) -> None:
        assert self._marks is not None
        is_proper = self._adjustment.model.prior.family.is_proper
        with figure_file(path, panels=1 + is_proper) as axes:
            if is_proper:
                self._draw_account(axes[0])
            draw_marks(self._marks, self._adjustment.level, axes[-1])
            axes[-1].set_title(f"Adjusted estimates, {self._adjustment.model.kind} kind")

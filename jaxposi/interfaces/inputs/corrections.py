"""Changing the standard errors, so that b / se is the z of the table's own test."""

from dataclasses import dataclass

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.agreement import Agreement, is_plausible
from jaxposi.interfaces.inputs.choice import Choice
from jaxposi.interfaces.inputs.columns import Column, Values
from jaxposi.interfaces.inputs.evidence import Evidence
from jaxposi.interfaces.inputs.readings import Reading
from jaxposi.interfaces.inputs.z_values import (
    ZRange,
    could_be_t,
    has_few_decimals,
    z_from_log_p,
    z_from_t,
    z_range_of_p,
)

_SIGNIFICANT = 1.96


@dataclass(frozen=True)
class Widening:
    """The t distribution that a table's statistics follow.

    Attributes:
        origin: Where the degrees of freedom come from, in words.
        df: Their typical number, or the column of each row's own.
        p: The p-values that imply it, if they do.
    """

    origin: str
    df: float | Column
    p: Column | None = None

    def degrees(self, values: Values) -> Floats | float:
        return values[self.df.position] if isinstance(self.df, Column) else self.df

    def factor(self, size: Floats, values: Values) -> Floats:
        """What multiplies se, given each |t|."""
        size = np.maximum(size, 1e-4)  # the factor has a limit at zero
        if self.p is None:
            return size / z_from_t(size, self.degrees(values))
        # A row's own p-value allows for its own df, unless it has too few digits to tell.
        log_p = values[self.p.position]
        z = z_from_log_p(log_p)
        typical = has_few_decimals(log_p) | ~could_be_t(size, z)
        z[typical] = z_from_t(size[typical], self.degrees(values))
        return size / z

    def describe(self) -> str:
        return (
            f"The statistics follow a t distribution ({self.origin}), so the standard errors were widened "
            "to give its p-values. --df inf turns this off."
        )


def find_widening(evidence: Evidence, choice: Choice, df: float | None) -> Widening | None:
    """Goes by the user's `df`, or else by the degrees of freedom with which the p-values agree."""
    verdict, column = choice.verdict, evidence.df_column
    if choice.reading.source.form == "p" or df == np.inf:
        return None
    if df is not None:
        return Widening(f"{df:g} degrees of freedom", df)
    if column:
        is_tested = verdict.agreement >= Agreement.CLOSE and (choice.p or verdict.is_one_sided)
        holds = (
            np.ndim(verdict.df) > 0 if is_tested else is_plausible(evidence.sample.values[column.position])
        )
        if column.is_named or (holds and choice.reading.source.form != "chi_square"):
            return Widening(f"degrees of freedom from {column.name}", column)
    if not verdict.is_implied:
        return None
    origin = f"about {verdict.df:,.0f} degrees of freedom, going by {choice.p.name if choice.p else 'p'}"
    return Widening(origin, float(verdict.df), choice.p)


@dataclass
class ExactTest:
    """P-values of the same hypothesis that are more exact than b / se, as for rare variants.

    Attributes:
        reading: How b / se is read.
        p: The p-values.
        everywhere: Whether they differ throughout the table. If not, only significant rows are checked.
        was_used: Whether any row has been changed so far.
    """

    reading: Reading
    p: Column
    everywhere: bool
    was_used: bool = False

    def correct(self, b: Floats, se: Floats, values: Values) -> Floats:
        size, log_p = abs(b / se), values[self.p.position]
        rows = np.flatnonzero((size > (0 if self.everywhere else _SIGNIFICANT)) & np.isfinite(log_p + size))
        rows = rows[abs(z_from_log_p(log_p[rows]) / size[rows] - 1) > 0.01]
        printed = self.reading.z_range({position: numbers[rows] for position, numbers in values.items()})
        ours = ZRange._make(end * size[rows] / printed.value for end in printed)
        theirs = z_range_of_p(log_p[rows], is_log=self.p.role == "log10p")
        z = np.clip(size[rows], theirs.least, theirs.most)
        # Two tests near zero may be in any ratio, and a stray p-value may be a slip, so se at most halves.
        z = np.where(self.everywhere & (z > _SIGNIFICANT), z, np.minimum(z, 2 * size[rows]))
        differs = ours.gap(theirs) > 0
        self.was_used |= bool(differs.any())
        se = se.copy()
        se[rows[differs]] *= (size[rows] / z)[differs]
        return se

    def describe(self) -> str:
        rows = "many rows" if self.everywhere else "some significant rows"
        return (
            f"In {rows}, {self.p.name} differs from the Wald test, so it was taken as the more exact and "
            f"their standard errors were changed to match. {self.reading.source.option} turns this off."
        )


def find_exact_test(choice: Choice, widening: Widening | None, df: float | None) -> ExactTest | None:
    source = choice.reading.source
    if choice.p is None or source.form == "p" or df is not None or (widening and widening.p):
        return None
    if choice.verdict.agreement < Agreement.NEAR or (source.column.is_named and not choice.p.is_named):
        return None
    return ExactTest(choice.reading, choice.p, everywhere=choice.verdict.agreement == Agreement.NEAR)

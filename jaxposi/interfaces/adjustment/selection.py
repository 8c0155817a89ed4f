"""Which rows count as selected, and the rule that each is known to have passed."""

import dataclasses

import numpy as np

from jaxposi.arrays import Bools
from jaxposi.inference.fitting.filters import Best, Cut, Interval, Rounded
from jaxposi.interfaces.adjustment.rows import Rows
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.adjustment.threshold import Threshold
from jaxposi.model.rules import Rule


@dataclasses.dataclass(frozen=True)
class Selection:
    """What selects a row, in a table that may have been filtered already.

    Attributes:
        threshold: What a row must reach.
        reason: Why rows are selected, in words.
        is_cut: Whether every row is known to have passed, whatever its rounded numbers say.
        least_effect: The cut on |b| that the rows also passed.
        inflation: What the standard errors were multiplied by after the table was cut.
        winners: The rule in a table of winners, which then replaces the threshold.
        most_svalue: The s-value that a row must also keep to, if any.
    """

    threshold: Threshold
    reason: str
    is_cut: bool = False
    least_effect: float = 0.0
    inflation: float = 1.0
    winners: Rule | None = None
    most_svalue: float | None = None

    def passes(self, rows: Rows) -> Bools:
        return np.ones(len(rows.positions), bool) if self.is_cut else self.threshold.passes(rows)

    def implies(self, other: Threshold) -> bool:
        if isinstance(other.value, str) or isinstance(self.threshold.value, str):
            return other == self.threshold
        return bool(other.values() <= self.threshold.values() / self.inflation * (1 + 1e-9))

    def rule(self, rows: Rows) -> Rule:
        """For rows that pass. One that seems to fall short has its own strength as its threshold."""
        if self.winners:
            return self.winners
        thresholds = self.threshold.values(rows.thresholds) / self.inflation
        thresholds = thresholds[:, None] if thresholds.ndim else thresholds
        if self.least_effect:
            thresholds = np.maximum(thresholds, self.least_effect / rows.se)
        strength = self.threshold.strength(rows.b / rows.se)
        return self.threshold.rule(
            np.minimum(thresholds, strength) if (strength <= thresholds).any() else thresholds
        )


def own_cut(survey: Survey, side: str) -> Selection | None:
    """What every row of a table of hits or of winners has passed, if that lies on the side asked for."""
    found, stated, reason = survey.found.account.filter, survey.stated, "since every usable row is a hit"
    if isinstance(found, Interval) and stated:
        return Selection(stated, reason, True, survey.found.known.least_effect or 0.0, survey.inflation)
    z = survey.found.observed.typical.z
    if side != "both" and (Threshold(side, 0.0).strength(z) < 0).any():
        return None
    if isinstance(found, Best):
        return Selection(
            Threshold(side, 0.0), "since every usable row is a winner", True, winners=found.rule(1.0)
        )
    if isinstance(found, Rounded):
        return Selection(Threshold(side, found.cut), reason, True)
    if isinstance(found, Cut) and (found.z or found.effect):
        return Selection(Threshold(side, found.z), reason, True, found.effect)
    return None

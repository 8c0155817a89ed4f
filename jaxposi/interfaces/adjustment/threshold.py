"""A threshold on z or on p, as a number or a column."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxposi.arrays import Bools, Floats
from jaxposi.inference.fitting import descriptions
from jaxposi.inference.frequentist.multiplicity import bh
from jaxposi.interfaces.adjustment.rows import Rows
from jaxposi.model.rules import Rule, rule_on_side, threshold_from_p


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Selects the rows whose strength, which is |z|, z or -z by the side, reaches a threshold.

    Attributes:
        side: `"both"`, `"above"` or `"below"`.
        value: The threshold, or the name of the column that holds it.
        is_p: Whether that is a p-value.
        is_strength: Whether it is on the scale of the strength already, whatever its sign.
    """

    side: str
    value: float | str
    is_p: bool = False
    is_strength: bool = False

    @property
    def tails(self) -> int:
        return 2 if self.side == "both" else 1

    def strength(self, z: Floats) -> Floats:
        return abs(z) if self.side == "both" else z if self.side == "above" else -z

    def values(self, column: Floats | None = None) -> Floats:
        """On the scale of `strength`. `column` holds the rows' own values, if they have any."""
        value = np.asarray(column if isinstance(self.value, str) else self.value, float)
        if not self.is_p:
            if self.side == "both" and (value < 0).any():
                raise ValueError("--threshold must not be negative unless --side is above or below")
            return abs(value) if self.side == "below" and not self.is_strength else value
        if (bad := value[(value <= 0) | (value > 1)]).size:
            raise ValueError(f"--p-threshold must be above 0 and at most 1, not {bad[0]:g}")
        if self.side == "both":
            return threshold_from_p(value)
        return np.sign(0.5 - value) * threshold_from_p(2 * np.minimum(value, 1 - value))

    def rule(self, thresholds: Floats | float) -> Rule:
        return rule_on_side(self.side, thresholds)

    def describe(self) -> str:
        sided = "" if self.side == "both" else "one-sided "
        symbol = {"both": "|z| >=", "above": "z >=", "below": "z <="}[self.side]
        if isinstance(self.value, str):
            return f"{f'{sided}p <' if self.is_p else symbol} the column {self.value}"
        return descriptions.describe_threshold(float(self.values()), self.side)

    def passes(self, rows: Rows) -> Bools:
        """A rough row must pass whatever its standard error."""
        return self.least_strength(rows) >= self.values(rows.thresholds)

    def least_strength(self, rows: Rows) -> Floats:
        return self.strength(rows.b / rows.se).min(1)


def false_discovery_threshold(parts: Iterable[Rows], side: str, q: float, tests: int) -> Threshold:
    """The threshold of Benjamini and Hochberg, holding in memory only the rows with p ≤ q."""
    at_q = Threshold(side, q, is_p=True)
    candidates = np.concatenate([at_q.least_strength(rows)[at_q.passes(rows)] for rows in parts])
    rate = q * 2 / at_q.tails  # the same rule in terms of two-sided p-values
    return Threshold(
        side, float(bh(candidates, q=rate, tests=tests).threshold) if len(candidates) else np.inf
    )

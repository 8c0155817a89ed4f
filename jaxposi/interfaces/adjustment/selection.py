"""Which rows of a table count as selected."""

import dataclasses

import numpy as np
from scipy.special import ndtr

from jaxposi.inference.fitting.hits import Histogram
from jaxposi.inference.frequentist.multiplicity import bh
from jaxposi.interfaces.results.source import Batch, Source
from jaxposi.model.rules import Above, Below, Rule, TwoSided, threshold_from_p
from jaxposi.numerics.precision import Array


@dataclasses.dataclass(frozen=True)
class Selection:
    """Selects the rows whose strength, which is |z|, z or -z by the side, reaches a threshold.

    Attributes:
        side: `"both"`, `"above"` or `"below"`.
        value: The threshold, or the name of the column that holds it.
        is_p: Whether that is a p-value.
    """

    side: str
    value: float | str
    is_p: bool = False

    @property
    def tails(self) -> int:
        return 2 if self.side == "both" else 1

    def strength(self, z: Array) -> Array:
        return abs(z) if self.side == "both" else z if self.side == "above" else -z

    def thresholds(self, column: Array = None) -> Array:
        """On the scale of `strength`. `column` holds the rows' own values, if they have any."""
        value = np.asarray(column if isinstance(self.value, str) else self.value, float)
        if not self.is_p:
            if self.side == "both" and (value < 0).any():
                raise ValueError("--threshold must not be negative unless --side is above or below")
            return abs(value) if self.side == "below" else value
        if (bad := value[(value <= 0) | (value > 1)]).size:
            raise ValueError(f"--p-threshold must be above 0 and at most 1, not {bad[0]:g}")
        if self.side == "both":
            return threshold_from_p(value)
        return np.sign(0.5 - value) * threshold_from_p(2 * np.minimum(value, 1 - value))

    def rule(self, thresholds: Array) -> Rule:
        if self.side == "both":
            return TwoSided(thresholds)
        return Above(thresholds) if self.side == "above" else Below(-thresholds)

    def describe(self) -> str:
        sided = "" if self.side == "both" else "one-sided "
        symbol = {"both": "|z| >=", "above": "z >=", "below": "z <="}[self.side]
        if isinstance(self.value, str):
            return f"{f'{sided}p <' if self.is_p else symbol} the column {self.value}"
        threshold = float(self.thresholds())
        p = self.value if self.is_p else self.tails * ndtr(-threshold)
        return f"{symbol} {-threshold if self.side == 'below' else threshold:.4g} ({sided}p < {p:.3g})"

    def passes(self, batch: Batch) -> Array:
        """For each usable row of the batch, whether it is selected."""
        b, se, column = batch.usable()
        return self.strength(b / se) >= self.thresholds(column)


def false_discovery_selection(
    source: Source, side: str, q: float, tests: int, strengths: Histogram
) -> Selection:
    """The selection of Benjamini and Hochberg, holding in memory only the rows that might pass."""
    selection = Selection(side, np.inf)
    rate = q * 2 / selection.tails  # the same rule in terms of two-sided p-values
    at_least = strengths.counts[::-1].cumsum()[::-1]
    tops = np.append(strengths.edges[1:-1], np.inf)
    might_pass = (at_least > 0) & (tops >= threshold_from_p(np.minimum(rate * at_least / tests, 1)))
    if not might_pass.any():
        return selection
    least = strengths.edges[max(might_pass.argmax() - 1, 0)]
    candidates = []
    for batch in source.scan("Ranking"):
        b, se, _ = batch.usable()
        strength = selection.strength(b / se)
        candidates.append(strength[strength >= least])
    return Selection(side, float(bh(np.concatenate(candidates), q=rate, tests=tests).threshold))

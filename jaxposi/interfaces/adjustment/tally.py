"""Counts of what the adjustment did."""

import numpy as np

from jaxposi.inference.posteriors.totals import Total
from jaxposi.interfaces.adjustment.columns import Adjustment
from jaxposi.interfaces.inputs.notes import NOTES, Note
from jaxposi.interfaces.inputs.source import Batch
from jaxposi.numerics.precision import Array

_SHRINKAGE_STEPS = 1000
_USED = (Note.NONE, Note.ROUGH, Note.NOT_SELECTED)


class Tally:
    """Counts over the adjusted rows, collected batch by batch."""

    def __init__(self, adjustment: Adjustment, *, adds_up: bool) -> None:
        self._adjustment, self._null, self._adds_up = adjustment, adjustment.calibration.null, adds_up
        self._signs: set[float] = set()
        self._total, self._raw_total, self._replications = Total(np.zeros(()), np.zeros(())), 0.0, 0.0
        self._notes = np.zeros(len(Note), int)
        self._selected = self._sure = 0
        # How much of each selected estimate was taken off, from -100% to 200%.
        self._shrinkage = np.zeros(3 * _SHRINKAGE_STEPS + 1, int)

    def add(self, batch: Batch, columns: dict[str, Array]) -> None:
        selected = columns["selected"]
        self._notes += np.bincount(columns["note"], minlength=len(Note))
        self._selected += selected.sum()
        self._sure += (columns["lfsr"][selected] < 0.05).sum()
        with np.errstate(all="ignore"):
            shrinkage = 1 - (columns["post_mean"][selected] - self._null) / (
                columns["estimate_used"][selected] - self._null
            )
        steps = np.rint((np.clip(shrinkage[np.isfinite(shrinkage)], -1, 2) + 1) * _SHRINKAGE_STEPS)
        self._shrinkage += np.bincount(steps.astype(int), minlength=len(self._shrinkage))

        if "prob_replicate" in columns:
            self._replications += np.nansum(columns["prob_replicate"][selected])
        raw = columns["estimate_used"][selected] - self._null
        self._signs |= {sign for sign in (-1, 1) if (sign * raw > 0).any()}
        # A sum of effects that point both ways means nothing.
        if self._adds_up and len(self._signs) == 1:
            self._raw_total += raw.sum()
            for rows in self._adjustment.calibration.groups(batch):
                if post := self._adjustment.model.posterior(rows.take(selected[rows.index - batch.start])):
                    self._total += post.total()

    def describe_rows(self) -> str:
        counts = {note: self._notes[note] for note in Note if note not in _USED}
        reasons = "; ".join(f"{NOTES[note]}: {count:,}" for note, count in counts.items() if count)
        rows = f"Rows: {self._notes.sum():,}"
        unused = f", of which {sum(counts.values()):,} could not be used ({reasons})" if reasons else ""
        rough = self._notes[Note.ROUGH]
        return f"{rows}{unused}." + (
            f" {rough:,} {'is' if rough == 1 else 'are'} known only roughly, and stay in the fit as ranges."
            if rough
            else ""
        )

    def describe_selected(self, rule: str) -> list[str]:
        lines = [f"Selected: {self._selected:,} {'row' if self._selected == 1 else 'rows'}, {rule}."]
        if self._shrinkage.any():
            ranks = self._shrinkage.sum() * np.array([0.25, 0.5, 0.75])
            low, median, high = np.searchsorted(self._shrinkage.cumsum(), ranks) / _SHRINKAGE_STEPS - 1
            lines.append(
                f"The selected estimates shrank by a median of {median:.1%} (the middle half by {low:.1%} to "
                f"{high:.1%}), and {self._sure:,} have a sign that is at least 95% sure (lfsr < 0.05)."
            )
        if self._adds_up and len(self._signs) == 1:
            (lower, upper), level = self._total.interval(self._adjustment.level), self._adjustment.level
            lines.append(
                f"The selected effects{', less the null,' if self._null else ''} add up to "
                f"{self._total.mean():.4g} ({100 * level:g}% interval {lower:.4g} to {upper:.4g}); "
                f"their raw estimates add up to {self._raw_total:.4g}."
            )
        return lines

    def describe_replications(self, ratio: float, rule: str) -> str:
        return (
            f"In a new study {ratio:g} times the size, {self._replications:,.1f} of the selected rows are "
            f"expected to reach {rule} with the same sign."
        )

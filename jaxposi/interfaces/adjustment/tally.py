"""Counts of what the adjustment did."""

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.inference.posteriors.totals import Total
from jaxposi.inference.text_table import number
from jaxposi.interfaces.adjustment.columns import Adjustment, NewColumns
from jaxposi.interfaces.adjustment.rows import RowSample
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.inputs.estimates import NOTES, Note
from jaxposi.interfaces.inputs.results_table import Batch

_SHRINKAGE_STEPS = 1000
# The effect of the prior's own uncertainty on the total is estimated from this many rows.
_SAMPLED_ROWS = 2**11
# A table whose rows are nearly all selected, around a centre of their own, is one of rates or scores.
_NEARLY_ALL = 0.95
_USED = (Note.NONE, Note.ROUGH, Note.NOT_SELECTED)


class Tally:
    """Counts over the adjusted rows, collected batch by batch."""

    def __init__(self, adjustment: Adjustment, survey: Survey) -> None:
        self._adjustment, self._survey, self._null = adjustment, survey, adjustment.calibration.null
        self._estimates: list[Floats] = []
        self._signs: set[float] = set()
        self._sum = self._sum_var = self._raw_sum = self._replications = 0.0
        self._sample = RowSample(_SAMPLED_ROWS)
        self._notes = np.zeros(len(Note), int)
        self._selected = self._sure = 0
        # How much of each selected estimate was taken off, from -100% to 200%.
        self._shrinkage = np.zeros(3 * _SHRINKAGE_STEPS + 1, int)

    def add(self, batch: Batch, columns: NewColumns) -> None:
        selected = columns["selected"]
        self._notes += np.bincount(columns["note"], minlength=len(Note))
        self._selected += selected.sum()
        self._sure += (columns["lfsr"][selected] < 0.05).sum()
        raw, adjusted = (columns[name][selected] - self._null for name in ("estimate_used", "post_mean"))
        with np.errstate(all="ignore"):
            shrinkage = 1 - adjusted / raw
        steps = np.rint((np.clip(shrinkage[np.isfinite(shrinkage)], -1, 2) + 1) * _SHRINKAGE_STEPS)
        self._shrinkage += np.bincount(steps.astype(int), minlength=len(self._shrinkage))

        if "prob_top" in columns:
            self._estimates.append(columns["estimate_used"])
        if "prob_replicate" in columns:
            self._replications += np.nansum(columns["prob_replicate"][selected])
        self._signs |= {sign for sign in (-1, 1) if (sign * raw > 0).any()}
        if self._has_total:
            self._raw_sum += raw.sum()
            self._sum += np.nansum(adjusted)
            self._sum_var += np.nansum(columns["post_sd"][selected] ** 2)
            self._sample.add(self._adjustment.as_exact(batch, columns, selected))

    @property
    def _has_total(self) -> bool:
        """A sum means nothing if the effects point both ways, are z scores, or all answer one question."""
        adds_up = self._survey.results.reader.has_effects and not self._survey.found.known.is_normal
        return adds_up and len(self._signs) == 1

    def _total(self) -> Total:
        model, rows, changes = self._adjustment.model, self._sample.rows, None
        if rows and getattr(model.prior_of(rows).family, "draws", None) and (post := model.posterior(rows)):
            changes = post.in_effects.total().changes * self._sample.seen / len(rows.positions)
        variance = self._sum_var
        if self._adjustment.calibration.se_factor != 1:
            variance += self._survey.found.factor_variance(self._raw_sum - self._sum)
        return Total(np.float64(self._sum), np.float64(variance), changes)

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

    def describe_selected(self) -> list[str]:
        reason, account = self._adjustment.model.selection.reason, self._survey.found.account
        lines = [f"Selected: {self._selected:,} {'row' if self._selected == 1 else 'rows'}, {reason}."]
        is_all_selected = self._selected >= _NEARLY_ALL * self._survey.rows and not account.filter
        if is_all_selected and len(self._signs) == 1 and account.centre and not self._null:
            lines.append(
                "Nearly every row is far from zero. To measure selection, shrinkage and lfsr from "
                f"{account.centre:.4g}, give --null center."
            )
        elif self._shrinkage.any():
            ranks = self._shrinkage.sum() * np.array([0.25, 0.5, 0.75])
            low, median, high = np.searchsorted(self._shrinkage.cumsum(), ranks) / _SHRINKAGE_STEPS - 1
            lines.append(
                f"The selected estimates shrank by a median of {median:.1%} (the middle half by {low:.1%} to "
                f"{high:.1%}), and {self._sure:,} {'has' if self._sure == 1 else 'have'} a sign that is at "
                "least 95% sure (lfsr < 0.05)."
            )
        if self._has_total:
            total, level = self._total(), self._adjustment.level
            mean, lower, upper, raw = (
                number(float(x)) for x in (total.mean(), *total.interval(level), self._raw_sum)
            )
            lines.append(
                f"The selected effects{', less the null,' if self._null else ''} add up to {mean} "
                f"({100 * level:g}% interval {lower} to {upper}); their raw estimates add up to {raw}."
            )
        return lines

    def describe_top(self, top: int, *, is_lowest: bool) -> str:
        """How many of the truly best rows a list is expected to hold."""
        chances, estimates = self._adjustment.top_chances, np.concatenate(self._estimates)
        assert chances is not None
        by_chance, by_estimate = (
            np.nansum(chances[np.argsort(order)[:top]])
            for order in (-chances, estimates if is_lowest else -estimates)
        )
        best = f"{top:,} {'lowest' if is_lowest else 'largest'}"
        return (
            f"A list of {top:,} by prob_top is expected to hold {by_chance:,.1f} of the {best} effects, "
            f"and one by the raw estimates {by_estimate:,.1f}."
        )

    def describe_replications(self, ratio: float, rule: str) -> str:
        size = "of the same size" if ratio == 1 else f"{ratio:g} times the size"
        return (
            f"In a new study {size}, {self._replications:,.1f} of the selected rows are "
            f"expected to reach {rule} with the same sign."
        )

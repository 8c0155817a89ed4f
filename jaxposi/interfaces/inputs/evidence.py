"""What a table's other columns say about a reading."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from jaxposi.interfaces.inputs.agreement import MANY_ROWS, Agreement, Verdict, compare, compare_with_p
from jaxposi.interfaces.inputs.pvalues import find_floor, sizes_of_one_sided_p
from jaxposi.interfaces.inputs.readings import Basis, Effect, Reading, offsets
from jaxposi.interfaces.inputs.sample import Sample


class Evidence:
    """Compares readings of a sample. `df` is the degrees of freedom that the user gave, if any."""

    def __init__(self, sample: Sample, df: float | None) -> None:
        self.sample, self._values = sample, sample.values
        columns = [c for c in sample.columns("df") if df is None and (c.is_named or not sample.joint_tests)]
        self.df_column = columns[0] if columns else None
        self._df = sample.values[columns[0].position] if columns else df or np.inf
        self.sizes = cache(lambda reading: reading.sizes(sample.values))
        self.verdict = cache(self._verdict)

    def support(self, reading: Reading, witnesses: Sequence[Basis]) -> Agreement:
        """The best that any of the witnesses says of a reading."""
        verdicts = (self.verdict(reading, basis) for basis in witnesses if _can_witness(basis, reading))
        return max((verdict.agreement for verdict in verdicts), default=Agreement.SILENT)

    def witness(self, reading: Reading, bases: Sequence[Basis]) -> tuple[Basis | None, Verdict]:
        """The p-value that agrees best with a reading, or failing that a statistic, or else an interval."""
        for forms in ("p",), ("statistic", "chi_square"), ("interval",):
            if found := [basis for basis in bases if basis.form in forms and _can_witness(basis, reading)]:
                best = max(found, key=lambda basis: self.verdict(reading, basis).agreement)
                return best, self.verdict(reading, best)
        return None, Verdict(Agreement.SILENT)

    def credible_bases(self, effect: Effect | None) -> list[Basis]:
        """Leaves out what is only called like a statistic: a count, a rank sum, or a χ² taken for z."""
        bases = self.sample.bases(effect)

        def standing(basis: Basis) -> Agreement:
            by_p = [self.verdict(Reading(effect, basis), p) for p in bases if p.form == "p"]
            by_spread = [self.verdict(Reading(effect, b), basis) for b in bases if effect and b.is_spread]
            return max((verdict.agreement for verdict in by_p + by_spread), default=Agreement.SILENT)

        def is_credible(basis: Basis) -> bool:
            column = basis.columns[0]
            if basis.form not in ("statistic", "chi_square") or self.sample.is_signed(column):
                return True
            best = max((b for b in bases if b.columns == basis.columns), key=standing)
            if standing(best) >= Agreement.CLOSE or column.is_named:
                return basis == best if standing(best) >= Agreement.CLOSE else basis.form == column.role
            # A z that is never negative, beside estimates that are, needs something to speak for it.
            lacks_signs = effect and column.role == "statistic" and (effect.estimates(self._values) < 0).any()
            needed = Agreement.NEAR if lacks_signs else Agreement.SILENT
            return basis == best and basis.form == column.role and standing(basis) >= needed

        return list(filter(is_credible, bases))

    def falls_short(self, reading: Reading, witness: Basis) -> bool:
        """Whether |z| is below the witness's in most rows, by however little, and seldom above."""
        ours, theirs = self.sizes(reading), self.sizes(Reading(reading.effect, witness))
        rows = np.isfinite(ours.value + theirs.value)
        below, above = (ours.most < 0.999 * theirs.least)[rows], (theirs.most < 0.999 * ours.least)[rows]
        return bool(below.sum() > max(rows.sum() / 2, 10 * above.sum()))

    def centring(self, effect: Effect, interval: Basis) -> Agreement:
        """Whether the estimates lie in the middle of their intervals. Profile intervals are a little off."""
        distances = offsets(effect, interval, self._values)
        if np.mean(distances < 1e-4) >= 0.97:
            return Agreement.EXACT
        return Agreement.NEAR if np.median(distances) < 0.03 else Agreement.SILENT

    def shares_signs(self, effect: Effect, statistic: Basis) -> bool:
        """Whether a statistic is zero just where the estimate is, unlike a test against some other value."""
        b, z = effect.estimates(self._values), self._values[statistic.columns[0].position]
        if (z < 0).any() and (z > 0).any() and not (b < 0).any():
            return False
        signs = np.sign(b * z if (z < 0).any() else z)[np.isfinite(b + z) & (b != 0)]
        return bool(len(signs) and abs(signs.mean()) > 0.8)

    def suits_scale(self, effect: Effect, test: Basis) -> bool:
        """Whether a test alone points to this scale: by its signs, or else by how evenly se comes out."""
        if test.form == "statistic" and self.sample.is_signed(test.columns[0]):
            return self.shares_signs(effect, test)
        printed, size = self._values[effect.column.position], self.sizes(Reading(None, test)).value
        is_ratio = effect.column.role == "ratio" and not self.sample.is_signed(effect.column)
        log_se = np.log(abs(np.array([printed, np.log(printed)])) / size)
        log_se = log_se[:, np.isfinite(log_se).all(0)]
        if log_se.shape[1] >= MANY_ROWS and min(np.mean(printed < 1), np.mean(printed > 1)) > 0.1:
            plain, logged = log_se.std(1)
            is_ratio |= bool(logged < 0.6 * plain and not self.sample.is_signed(effect.column))
        return effect.is_ratio == is_ratio

    def _verdict(self, reading: Reading, witness: Basis) -> Verdict:
        ours, theirs = self.sizes(reading), self.sizes(Reading(reading.effect, witness))
        if witness.form != "p":
            agreement = compare(ours, theirs)
            is_narrow = witness.form == "interval" and agreement == Agreement.SHRUNK  # a level below 95%
            return Verdict(Agreement.NEAR if is_narrow else agreement)
        log_p, is_interval = self._values[witness.columns[0].position], reading.basis.form == "interval"
        is_floor = log_p == find_floor(log_p, ours.value)
        theirs = theirs._replace(most=np.where(is_floor, np.inf, theirs.most))
        verdict = compare_with_p(ours, theirs, self._df, is_interval=is_interval)
        if verdict.agreement < Agreement.EXACT:
            one_sided = compare_with_p(ours, sizes_of_one_sided_p(log_p), self._df, is_interval=is_interval)
            if one_sided.agreement >= Agreement.CLOSE and one_sided.agreement > verdict.agreement:
                return one_sided._replace(is_one_sided=True)
        return verdict


def _can_witness(witness: Basis, reading: Reading) -> bool:
    is_own = witness.columns[0] in reading.columns
    return not is_own and reading.basis.form != "p" and bool(reading.effect or not witness.is_spread)

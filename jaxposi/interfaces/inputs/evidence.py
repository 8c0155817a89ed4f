"""How well a reading agrees with its checks, which are the table's other sources of |z|."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from jaxposi.interfaces.inputs.agreement import MANY_ROWS, Agreement, Verdict, compare, compare_with_p
from jaxposi.interfaces.inputs.readings import Effect, Reading, Source, offsets
from jaxposi.interfaces.inputs.sample import Sample
from jaxposi.interfaces.inputs.z_values import ZRange, find_floor, z_range_of_one_sided_p


class Evidence:
    """Compares readings of a sample. `df` is the degrees of freedom that the user gave, if any."""

    def __init__(self, sample: Sample, df: float | None) -> None:
        self.sample, self._values = sample, sample.values
        columns = [c for c in sample.columns("df") if df is None and (c.is_named or not sample.joint_tests)]
        self.df_column = columns[0] if columns else None
        self._df = sample.values[columns[0].position] if columns else df or np.inf
        self._z_range = cache(lambda reading: reading.z_range(sample.values))
        self.verdict = cache(self._verdict)

    def z_ranges(self, reading: Reading, check: Source) -> tuple[ZRange, ZRange]:
        return self._z_range(reading), self._z_range(Reading(reading.effect, check))

    def support(self, reading: Reading, checks: Sequence[Source]) -> Agreement:
        """The best agreement of a reading with any of these checks."""
        verdicts = (self.verdict(reading, source) for source in checks if _can_check(source, reading))
        return max((verdict.agreement for verdict in verdicts), default=Agreement.SILENT)

    def best_check(self, reading: Reading, sources: Sequence[Source]) -> tuple[Source | None, Verdict]:
        """The p-value that agrees best with a reading, or failing that a statistic, or else an interval."""
        for forms in ("p",), ("statistic", "chi_square"), ("interval",):
            if found := [each for each in sources if each.form in forms and _can_check(each, reading)]:
                best = max(found, key=lambda source: self.verdict(reading, source).agreement)
                return best, self.verdict(reading, best)
        return None, Verdict(Agreement.SILENT)

    def credible_sources(self, effect: Effect | None) -> list[Source]:
        """Leaves out what is only called like a statistic: a count, a rank sum, or a χ² taken for z."""
        sources = self.sample.sources(effect)

        def best_agreement(source: Source) -> Agreement:
            by_p = [self.verdict(Reading(effect, source), p) for p in sources if p.form == "p"]
            by_se = [self.verdict(Reading(effect, s), source) for s in sources if effect and s.has_units]
            return max((verdict.agreement for verdict in by_p + by_se), default=Agreement.SILENT)

        def is_credible(source: Source) -> bool:
            column = source.column
            if source.form not in ("statistic", "chi_square") or self.sample.is_signed(column):
                return True
            best = max((each for each in sources if each.columns == source.columns), key=best_agreement)
            if best_agreement(best) >= Agreement.CLOSE:
                return source == best
            if column.is_named:
                return source.form == column.role
            # A z that is never negative, beside estimates that are, needs another column to confirm it.
            lacks_signs = effect and column.role == "statistic" and (effect.estimates(self._values) < 0).any()
            needed = Agreement.NEAR if lacks_signs else Agreement.SILENT
            return source == best and source.form == column.role and best_agreement(source) >= needed

        return list(filter(is_credible, sources))

    def falls_short(self, reading: Reading, check: Source) -> bool:
        """Whether |z| is below the check's in most rows, by however little, and seldom above."""
        ours, theirs = self.z_ranges(reading, check)
        rows = np.isfinite(ours.value + theirs.value)
        below, above = (ours.most < 0.999 * theirs.least)[rows], (theirs.most < 0.999 * ours.least)[rows]
        return bool(below.sum() > max(rows.sum() / 2, 10 * above.sum()))

    def centring(self, effect: Effect, interval: Source) -> Agreement:
        """Whether the estimates lie in the middle of their intervals. Profile intervals are a little off."""
        distances = offsets(effect, interval, self._values)
        if np.mean(distances < 1e-4) >= 0.97:
            return Agreement.EXACT
        return Agreement.NEAR if np.median(distances) < 0.03 else Agreement.SILENT

    def shares_signs(self, effect: Effect, statistic: Source) -> bool:
        """Whether a statistic is zero just where the estimate is, unlike a test against some other value."""
        b, z = effect.estimates(self._values), self._values[statistic.column.position]
        if (z < 0).any() and (z > 0).any() and not (b < 0).any():
            return False
        signs = np.sign(b * z if (z < 0).any() else z)[np.isfinite(b + z) & (b != 0)]
        return bool(len(signs) and abs(signs.mean()) > 0.8)

    def suits_scale(self, effect: Effect, test: Source) -> bool:
        """Whether a test alone points to this scale: by its signs, or else by how evenly se comes out."""
        if test.form == "statistic" and self.sample.is_signed(test.column):
            return self.shares_signs(effect, test)
        printed, size = self._values[effect.column.position], self._z_range(Reading(None, test)).value
        is_ratio = effect.column.role == "ratio" and not self.sample.is_signed(effect.column)
        log_se = np.log(abs(np.array([printed, np.log(printed)])) / size)
        log_se = log_se[:, np.isfinite(log_se).all(0)]
        if log_se.shape[1] >= MANY_ROWS and min(np.mean(printed < 1), np.mean(printed > 1)) > 0.1:
            plain, logged = log_se.std(1)
            is_ratio |= bool(logged < 0.6 * plain and not self.sample.is_signed(effect.column))
        return effect.is_ratio == is_ratio

    def _verdict(self, reading: Reading, check: Source) -> Verdict:
        ours, theirs = self.z_ranges(reading, check)
        if check.form != "p":
            agreement = compare(ours, theirs)
            is_narrow = check.form == "interval" and agreement == Agreement.SHRUNK  # a level below 95%
            return Verdict(Agreement.NEAR if is_narrow else agreement)
        log_p, is_interval = self._values[check.column.position], reading.source.form == "interval"
        is_floor = log_p == find_floor(log_p, ours.value)
        theirs = theirs._replace(most=np.where(is_floor, np.inf, theirs.most))
        verdict = compare_with_p(ours, theirs, self._df, is_interval=is_interval)
        if verdict.agreement < Agreement.EXACT:
            one_sided = compare_with_p(ours, z_range_of_one_sided_p(log_p), self._df, is_interval=is_interval)
            if one_sided.agreement >= Agreement.CLOSE and one_sided.agreement > verdict.agreement:
                return one_sided._replace(is_one_sided=True)
        return verdict


def _can_check(check: Source, reading: Reading) -> bool:
    is_own = check.column in reading.columns
    return not is_own and reading.source.form != "p" and bool(reading.effect or not check.has_units)

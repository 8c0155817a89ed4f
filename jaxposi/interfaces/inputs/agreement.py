"""How two statements of each row's |z| compare, allowing for the digits that were printed.

The cut-offs are rules of thumb, which the tests check on tables in the layouts of common tools.
"""

import enum
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jaxposi.arrays import Bools, Floats
from jaxposi.interfaces.inputs.z_values import ZRange, approximate_z_from_t, critical_value, z_from_t

MANY_ROWS = 10
"""With fewer rows, a pattern short of agreement may be chance."""

_DEGREES = np.geomspace(1, 1e4, 200)


class Agreement(enum.IntEnum):
    """How a reading agrees with a column that checks it, from worst to best."""

    GROSS = enum.auto()
    """They differ by much, and nothing explains it."""
    SHRUNK = enum.auto()
    """The reading's |z| is the smaller one in nearly every row."""
    OTHER = enum.auto()
    """The check tests something else, or was adjusted for multiplicity."""
    SILENT = enum.auto()
    """There is no check, or it has too few digits."""
    NEAR = enum.auto()
    """They differ as two tests of one hypothesis do."""
    CLOSE = enum.auto()
    """Three rows in four are within 3%."""
    EXACT = enum.auto()
    """Rounding explains nearly every difference."""


class Verdict(NamedTuple):
    """An agreement, and how it was reached.

    Attributes:
        agreement: How they agree.
        df: The degrees of freedom, which are infinite for z.
        is_implied: Whether they were fitted to the p-values.
        is_one_sided: Whether the p-values are one-sided.
    """

    agreement: Agreement
    df: Floats | float = np.inf
    is_implied: bool = False
    is_one_sided: bool = False


def compare(ours: ZRange, theirs: ZRange) -> Agreement:
    rows = _is_narrow(theirs) & np.isfinite(ours.value)
    # Wide ranges overlap anything, but they can still be far apart.
    informative = rows & (_is_narrow(ours) | (ours.gap(theirs) > 0))
    if 2 * informative.sum() <= rows.sum():
        return Agreement.SILENT
    gap, our, their = ours.gap(theirs)[informative], ours.value[informative], theirs.value[informative]
    if np.mean(gap <= 1e-4 * (1 + their)) >= 0.97:
        return Agreement.EXACT
    if np.mean(gap <= 0.03 * their) >= 0.75:
        return Agreement.CLOSE

    if _is_shrunk(our, their, gap):
        return Agreement.SHRUNK
    order = rank_correlation(our, their) if len(our) >= MANY_ROWS else 1
    is_near = order > 0.4 and _could_be_exact_test(np.maximum(our, their), gap)
    # An exact test of rare events lowers |z| as an adjustment does, but it also reorders the rows.
    keeps_order = rank_correlation(our[their > 0], their[their > 0]) > 0.998
    if _is_adjusted(our, their) and (keeps_order or not is_near):
        return Agreement.OTHER
    if is_near:
        return Agreement.NEAR
    is_unrelated = order < 0.3 and len(our) >= 2 * MANY_ROWS
    return Agreement.OTHER if is_unrelated else Agreement.GROSS


def compare_with_p(ours: ZRange, p: ZRange, stated_df: Floats | float, *, is_interval: bool) -> Verdict:
    """Tries the stated degrees of freedom, then z, then the degrees of freedom that fit best."""

    def widened(df: Floats | float) -> Floats:
        """What an interval's |z| gains if the interval is a t interval."""
        return critical_value(df) / critical_value(np.inf) if is_interval else np.ones_like(df)

    def verdict(df: Floats | float) -> Verdict:
        if np.all(df == np.inf):
            return Verdict(compare(ours, p))
        return Verdict(compare(ZRange._make(z_from_t(size * widened(df), df) for size in ours), p), df)

    stated, normal = verdict(stated_df), verdict(np.inf)
    best = max(stated, normal, key=lambda verdict: verdict.agreement)
    if best.agreement == Agreement.EXACT or (
        best is stated and np.any(stated_df < np.inf) and _is_confirmed(best)
    ):
        return best
    rows = _is_narrow(p) & np.isfinite(ours.value)
    if rows.any() and not rank_correlation(ours.value[rows], p.value[rows]) < 0.8:
        grid = _DEGREES[:, None]
        tried = ZRange._make(approximate_z_from_t(size[rows] * widened(grid), grid) for size in ours)
        # The cap keeps a few wild rows from deciding.
        losses = np.fmin(tried.gap(ZRange._make(size[rows] for size in p)), 0.3).mean(1)
        fitting = np.flatnonzero(losses == losses.min())
        df = float(_DEGREES[fitting[len(fitting) // 2]])
        if losses.min() < np.fmin(ours.gap(p)[rows], 0.3).mean() / 2:
            # Some df fits any one row, so this confirms less than z does.
            most = Agreement.CLOSE if rows.sum() > 2 else Agreement.NEAR
            if (agreement := min(verdict(df).agreement, most)) >= max(best.agreement, Agreement.NEAR):
                return Verdict(agreement, df, is_implied=True)
    return best if _is_confirmed(best) else stated if is_plausible(stated_df) else normal


def is_plausible(df: Floats | float) -> bool:
    """Whether these could be a t distribution's. Beside a χ², a df of 1 counts parameters."""
    known = np.extract(~np.isnan(df), df)
    return bool(len(known) and np.median(known) > 1)


def is_joint_test(statistic: Floats, log_p: Floats) -> bool:
    """Whether the p-values are those of this statistic as a χ² on several degrees of freedom."""
    rows = np.flatnonzero((statistic > 0) & (log_p > -700) & (log_p < -0.01))
    rows = rows[:: len(rows) // 25 + 1]
    if len(rows) < 3:
        return False
    implied = chdtri(np.arange(1, 101)[:, None], np.exp(log_p[rows]))
    misfit = np.median(abs(np.log(implied / statistic[rows])), axis=1)
    return bool(misfit.argmin() > 0 and misfit.min() < 0.005)


def rank_correlation(one: Floats, other: Floats) -> float:
    """Spearman's, with ties at their mean rank. Zero if either is constant."""
    ranks = [np.searchsorted(np.sort(x), x) + np.searchsorted(np.sort(x), x, "right") for x in (one, other)]
    return float(np.nan_to_num(np.corrcoef(ranks)[0, 1])) if len(one) > 2 else 1.0


def _is_confirmed(verdict: Verdict) -> bool:
    return verdict.agreement >= Agreement.CLOSE


def _is_narrow(z: ZRange) -> Bools:
    """Whether the range is narrow enough to count. An se of one digit, 0.003, still is."""
    return z.most - z.least < 0.5 + 0.8 * z.value


def _is_shrunk(our: Floats, their: Floats, gap: Floats) -> bool:
    """Shrinkage shows most in weak rows, where a Wald test and an exact one still agree."""
    weak = (their > 0.3) & (their < 2)
    ratios = (our / their)[weak if weak.sum() >= MANY_ROWS else their > 0]
    is_smaller = np.mean((our < their)[gap > 0.02 * their]) >= 0.9
    return bool(
        is_smaller and len(ratios) >= MANY_ROWS / 2 and np.quantile(ratios, 0.25, method="lower") < 0.9
    )


def _could_be_exact_test(larger: Floats, gap: Floats) -> bool:
    """With a handful of events, Wald's |z| and an exact one differ by up to about 0.75 plus 30%."""
    is_halved = (larger > 1).any() and np.median((gap / larger)[larger > 1]) >= 0.5
    return bool(np.mean(gap < 0.75 + 0.3 * larger) >= 0.9 and not is_halved)


def _is_adjusted(our: Floats, their: Floats) -> bool:
    """Adjusting for multiplicity, or a null that is a range, lowers the weak rows' |z| the most."""
    order = np.argsort(our)
    ratios, our = (their / our)[order], our[order]
    weak, strong = ratios[(our > 0.5) & (our < 1.5)], ratios[-max(len(our) // 50, 2) :]
    if len(our) < 4 or np.mean(ratios <= 1.02) < 0.95:
        return False
    if len(weak) < 3:
        return rank_correlation(our, ratios) > 0.95
    return bool(np.median(weak) <= 0.8 * np.median(strong))

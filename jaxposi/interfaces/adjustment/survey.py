"""The first pass over a table: how it came about, and the prior that it supports."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.bins import Bins
from jaxposi.inference.fitting.diagnosis import Diagnosis, diagnose_rows
from jaxposi.inference.fitting.filters import GivenSteps, Interval
from jaxposi.inference.fitting.observed import USUAL_CUTS
from jaxposi.inference.fitting.rough import UsualErrors
from jaxposi.inference.fitting.search import Known
from jaxposi.inference.fitting.shortfall import MOST_FAR_SHORT, is_far_short
from jaxposi.interfaces.adjustment.rows import Calibration, Rows, exact_rows, rough_ranges, take_covariates
from jaxposi.interfaces.adjustment.spool import Spool
from jaxposi.interfaces.adjustment.threshold import Threshold
from jaxposi.interfaces.inputs.estimates import NOTES, Note
from jaxposi.interfaces.inputs.results_table import Batch, ResultsTable

_MOST_SE = 4096
# Rows that hold their own thresholds were cut at them if no more than these shares miss, and miss by far.
_MOST_MISSES, _MOST_FAR_MISSES = 0.15, 0.01


@dataclasses.dataclass(frozen=True)
class Survey:
    """What one pass shows.

    Attributes:
        results: The table.
        stated: The threshold that the options or the table's own column give, if any.
        rows: The number of usable rows.
        found: The account of them.
        inflation: What the user has the standard errors multiplied by.
        spool: The batches. It is empty if the command makes no other pass.
        levels: Each covariate's labels, or None if it is numeric.
    """

    results: ResultsTable
    stated: Threshold | None
    rows: int
    found: Diagnosis
    inflation: float
    spool: Spool
    levels: Mapping[str, Iterable[str] | None]

    def calibration(self, null: float, *, is_fitted: bool) -> Calibration:
        """A factor on the standard errors belongs to the fitted prior alone."""
        se_factor = self.found.se_factor if is_fitted else 1.0
        return Calibration(self.inflation, se_factor, UsualErrors.among(self.found.observed.exact), null)

    def all_rows(self, calibration: Calibration) -> Iterator[Rows]:
        """Another pass, over the numbers that the first one kept."""
        for batch in self.spool.batches():
            yield from calibration.rows_of(batch)

    def group_names(self) -> Iterator[str]:
        """The labels of the groups in which rows compete, with repeats."""
        for batch in self.spool.batches():
            yield from batch.groups.levels if batch.groups else ()

    def on_z_scale(self) -> "Survey":
        """The same account of the table's origin, with a prior on β / se."""
        if self.found.prior.units == "z":
            return self
        account, known = self.found.account, self.found.known
        contents = "auto" if account.filter else "complete"
        if known.filter or account.se_factor != 1:
            contents = known.contents
        on_z = dataclasses.replace(
            known, contents=contents, filter=account.filter, least_effect=None, power=1.0, centre=0.0
        )
        found = diagnose_rows(self.found.observed, on_z, {}, has_se=True)
        return dataclasses.replace(self, found=dataclasses.replace(found, known=known))

    def standard_errors(self) -> Floats:
        """The rows' own, or for a large table the mean of each of many equal groups."""
        cells = self.found.observed.typical
        order = np.argsort(cells.log_se)
        count, se = cells.rows[order], np.exp(cells.log_se[order])
        if (count == 1).all():
            return se
        rows, sums = (np.append(0, np.cumsum(terms)) for terms in (count, count * se))
        edges = np.linspace(0, rows[-1], _MOST_SE + 1)
        return np.maximum(np.diff(np.interp(edges, rows, sums)) / edges[1], se[0])


class _Collector:
    """Bins the rows as they are and, where the stated threshold may be the cut, as hits of it."""

    def __init__(self, stated: Threshold | None, known: Known, inflation: float) -> None:
        self.stated, self.known, self.inflation = stated, known, inflation
        has_column = stated is not None and isinstance(stated.value, str)
        is_cut = stated is not None and known.contents == "hits"
        cuts = np.append(USUAL_CUTS / inflation, known.threshold or [])
        self.plain = None if is_cut else Bins(cuts)
        self.hits = Bins() if is_cut or (has_column and known.contents == "auto") else None
        self.notes, self.misses, self.far_misses = np.zeros(len(Note), int), 0, 0
        self._may_be_cut_on_p: bool | None = None

    def add(self, batch: Batch) -> None:
        self.notes += np.bincount(batch.estimates.note, minlength=len(Note))
        rows = exact_rows(batch, self.inflation)
        b, se = rows.b[:, 0], rows.se[:, 0]
        # A table with hardly any weak rows may have been cut on p, which it prints more finely than b / se.
        if self._may_be_cut_on_p is None and len(b):
            self._may_be_cut_on_p = bool(np.mean(abs(b / se) * self.inflation < 1) < 0.02)
        if self._may_be_cut_on_p:
            with np.errstate(all="ignore"):
                finer = abs(b) / batch.estimates.finest_abs_z() * self.inflation
            se = np.where(b == 0, se, finer)
        rough = rough_ranges(batch, self.inflation)
        covariates = {} if rough is None else take_covariates(batch.covariates, rough.rows)
        if self.plain:
            self.plain.add(b, se, (), rows.covariates)
            if rough:
                self.plain.add_rough(rough.ranges, (), covariates)
        if self.hits and self.stated:
            thresholds = self._thresholds(rows.thresholds, se)
            strength = self.stated.strength(b / se)
            self.misses += (strength < thresholds).sum()
            self.far_misses += is_far_short(thresholds - strength, strength).sum()
            self.hits.add(b, se, self.stated.rule(thresholds).bounds(), rows.covariates)
            if rough:
                index, ranges = rough
                thresholds = self._thresholds(
                    None if batch.thresholds is None else batch.thresholds[index], np.inf
                )
                thresholds = np.minimum(thresholds, ranges.most_z)
                ranges = ranges._replace(least_z=np.maximum(ranges.least_z, thresholds))
                self.hits.add_rough(ranges, self.stated.rule(thresholds).bounds(), covariates)

    def _thresholds(self, column: Floats | None, se: Floats | float) -> Floats:
        assert self.stated
        thresholds = self.stated.values(column) / self.inflation
        return np.maximum(thresholds, self.known.least_effect / se) if self.known.least_effect else thresholds

    def settle(self, rows: int) -> tuple[Bins, Known]:
        if self.plain and (
            not self.hits or self.misses > _MOST_MISSES * rows or self.far_misses > _MOST_FAR_MISSES * rows
        ):
            return self.plain, self.known
        assert self.hits and self.stated
        if self.far_misses > MOST_FAR_SHORT * rows:
            raise ValueError(
                f"in a table of hits the options must describe the cut, but {self.far_misses:,} of {rows:,} "
                f"rows are far from passing {self.stated.describe()}"
            )
        return self.hits, dataclasses.replace(self.known, filter=Interval(inside=False))


def survey_table(
    results: ResultsTable,
    stated: Threshold | None,
    known: Known,
    inflation: float,
    spool: Spool,
    *,
    keeps_rows: bool,
) -> Survey:
    """`inflation` is the factor on the variances."""
    inflation = math.sqrt(inflation)
    if stated and not isinstance(stated.value, str) and np.isfinite(stated.values()):
        cut = float(stated.values()) / inflation
        if known.contents == "partial" and stated.side != "both":
            step = GivenSteps((cut if stated.side == "above" else -cut,), None, free=(0.0,))
            known = dataclasses.replace(known, filter=step, threshold=abs(cut))
        elif cut > 0:
            known = dataclasses.replace(known, threshold=cut)
    collector = _Collector(stated, known, inflation)
    for batch in results.scan("Reading"):
        collector.add(batch)
        if keeps_rows:
            spool.add(batch)
    rows = int(collector.notes[[Note.NONE, Note.ROUGH]].sum())
    if not rows:
        reason = NOTES[Note(int(collector.notes.argmax()))]
        raise ValueError(
            f"no row can be used; the commonest reason is: {reason}. {results.reader.describe()[0]}"
        )
    bins, known = collector.settle(rows)
    found = diagnose_rows(bins.observed(), known, bins.levels, has_se=results.reader.has_effects)
    return Survey(results, stated, rows, found, inflation, spool, bins.levels)

"""The first pass over a table: whether it is complete, and the prior that it supports."""

from dataclasses import dataclass

import numpy as np

from jaxposi.inference.fitting.bins import Bins
from jaxposi.inference.fitting.fit import fit_bins
from jaxposi.inference.fitting.hits import EVIDENCE, Filtering, Histogram, detect_filtering, estimate_cut
from jaxposi.inference.fitting.shortfall import MOST_STRAYS, is_far_short
from jaxposi.interfaces.adjustment.selection import Selection
from jaxposi.interfaces.results.notes import NOTES, Note
from jaxposi.interfaces.results.source import Source
from jaxposi.model.families import NormalMixture
from jaxposi.model.rules import TwoSided
from jaxposi.numerics.precision import Array

_MOST_SE = 4096


@dataclass(frozen=True)
class Survey:
    """What one pass shows.

    Attributes:
        source: The table.
        stated: The selection that the options give, if any.
        kind: `"complete"`, `"hits"` or `"partial"`.
        was_detected: Whether the kind came from the data, not from `--table`.
        cut: The rule that filtered the table, if one did.
        bins: The usable rows, taken as complete.
        strengths: How strong they are on the side that selects.
    """

    source: Source
    stated: Selection | None
    kind: str
    was_detected: bool
    cut: Selection | None
    bins: Bins
    strengths: Histogram

    @property
    def rows(self) -> int:
        """The number of usable rows."""
        return int(self.strengths.counts.sum())

    def fit(self) -> NormalMixture:
        if self.cut is None:
            return fit_bins(self.bins)
        bins = Bins(by_se=self.bins.by_se)
        for batch in self.source.scan("Fitting"):
            b, se, column = batch.usable()
            b = np.copysign(batch.estimates.finest_size() * se, b)
            # Who kept the rows below the cut of a partly filtered table, and why, is unknown.
            kept = abs(b / se) >= self.cut.thresholds() if self.kind == "partial" else slice(None)
            bins.add(b[kept], se[kept], self.cut.rule(self.cut.thresholds(column)))
        return fit_bins(bins)

    def standard_errors(self) -> Array:
        """The rows' own, or for a large table the mean of each of many equal groups. Needs effect units."""
        cells = self.bins.cells()
        order = np.argsort(cells.log_se)
        count, se = cells.rows[order], np.exp(cells.log_se[order])
        if count.sum() <= _MOST_SE:
            return se
        rows, sums = (np.append(0, np.cumsum(terms)) for terms in (count, count * se))
        edges = np.linspace(0, rows[-1], _MOST_SE + 1)
        return np.maximum(np.diff(np.interp(edges, rows, sums)) / edges[1], se[0])

    def describe(self) -> list[str]:
        evidence = f"p < {EVIDENCE:g} against a complete table"
        if self.kind == "complete":
            return []
        if self.cut is None:
            return [
                "The table looks partly filtered, or its effects lie away from zero: rows with small |z| "
                f"are too few ({evidence}). It is taken as complete; if it was cut, give --table hits "
                "and the threshold."
            ]
        if self.kind == "partial":
            return [
                f"The table looks partly filtered: rows that miss {self.cut.describe()} are too few "
                f"({evidence}), so a fit leaves them out and allows for that cut. "
                "--table complete turns this off."
            ]
        origin = "" if self.stated else ", going by the lowest rows"
        cut = f"The cut is {self.cut.describe()}{origin}, and a fit uses the truncated likelihood."
        if not self.was_detected:
            return [f"The table holds only hits. {cut}"]
        return [
            f"The table holds only hits: it has a hole at small |z| ({evidence}). {cut} "
            "--table complete turns this off."
        ]


def survey_table(source: Source, stated: Selection | None, side: str, table: str, units: str) -> Survey:
    """`table` is `"complete"`, `"hits"`, or `"auto"` to go by the data. `units` are the prior's."""
    sided = stated or Selection(side, 0.0)
    bins, sizes, strengths = Bins(by_se=units == "effect"), Histogram(), Histogram()
    notes, far_short = np.zeros(len(Note), int), 0
    for batch in source.scan("Reading"):
        b, se, column = batch.usable()
        strength = sided.strength(b / se)
        bins.add(b, se, TwoSided(0.0))
        sizes.add(batch.estimates.finest_size())
        strengths.add(np.maximum(strength, 0))
        far_short += is_far_short(sided.thresholds(column) - strength, strength).sum()
        notes += np.bincount(batch.estimates.note, minlength=len(Note))
    rows = notes[Note.NONE]
    if not rows:
        reason = NOTES[Note(int(notes.argmax()))]
        raise ValueError(
            f"no row can be used; the commonest reason is: {reason}. {source.reader.describe()[0]}"
        )

    found = Filtering("complete")
    if table == "auto":
        found = detect_filtering(sizes)
        if found.kind == "partial" and stated and isinstance(stated.value, str) and not far_short:
            found = Filtering("hits")  # several cuts blur the hole, but every row passed its own
    elif table == "hits":
        found = Filtering("hits", estimate_cut(sizes))
    cut = None if found.cut is None else Selection(side if found.kind == "hits" else "both", found.cut)
    if found.kind == "hits" and far_short > MOST_STRAYS * rows:
        rule = stated.describe() if stated else f"--side {side}"
        seen = Selection("both", found.cut or 0.0).describe()
        raise ValueError(
            f"in a table of hits the options must describe the cut, but {far_short:,} of {rows:,} rows "
            f"are far from passing {rule}. The table itself suggests {seen}; "
            "--table complete takes it as unfiltered"
        )
    if found.kind == "hits" and stated:
        cut = stated
    return Survey(source, stated, found.kind, table == "auto", cut, bins, strengths)

"""Refusals of tables that cannot be read with confidence, with the options that settle them."""

import re
from collections.abc import Sequence

import numpy as np

from jaxposi.inference.text_table import listed
from jaxposi.interfaces.inputs.columns import Column, role_of, with_companions
from jaxposi.interfaces.inputs.dialects import OWN_OUTPUT, SHRINKABLE, SHRUNK
from jaxposi.interfaces.inputs.evidence import Evidence
from jaxposi.interfaces.inputs.readings import Effect, Reading, Source
from jaxposi.interfaces.inputs.sample import Sample

_UNSHRUNK = "Supply the unshrunk estimates and their errors (in DESeq2, from results() and not lfcShrink())"


def missing(sample: Sample, effect: Effect | None) -> ValueError:
    columns = listed(sample.names)
    if effect is None:
        return ValueError(
            f"found no column of estimates among {columns}; name one with --estimate, or ratios with --ratio"
        )
    doubted = dict.fromkeys(c.name for c in (*sample.columns("statistic", "chi_square"), *sample.joint_tests))
    doubt = f" ({' and '.join(doubted)} may not be the estimate's own test)" if doubted else ""
    return ValueError(
        f"found no standard errors among {columns}{doubt}; name their column with --se, "
        "or give --variance, --statistic, --ci or --p-value"
    )


def check_tie(sample: Sample, chosen: Column, tied: Sequence[Column]) -> None:
    """Between different numbers under equally good names, only the user can choose."""
    rivals = [
        column for column in dict.fromkeys(tied) if (column.role, column.tier) == (chosen.role, chosen.tier)
    ]
    own = sample.values[chosen.position]
    if not all(np.array_equal(own, sample.values[rival.position], equal_nan=True) for rival in rivals):
        names = listed([rival.name for rival in rivals])
        raise ValueError(f"the columns {names} could each be the one; choose with {chosen.option}")


def check_unshrunk(evidence: Evidence, reading: Reading, sources: Sequence[Source]) -> None:
    """Some tools' names show shrinkage that would be too slight to tell from an exact test."""
    names, estimate = evidence.sample.names, reading.columns[0]
    if estimate.position in with_companions(names, SHRUNK) and not list(with_companions(names, OWN_OUTPUT)):
        raise ValueError(f"the estimates in {estimate.name!r} are already shrunk. {_UNSHRUNK}")
    check, _ = evidence.best_check(reading, sources)
    is_wald = not any(source.form == "chi_square" for source in sources)
    is_shrinkable = is_wald and estimate.position in with_companions(names, SHRINKABLE)
    if is_shrinkable and check and evidence.falls_short(reading, check):
        raise shrunk(evidence, reading, check)


def check_pairing(sample: Sample, estimate: Column, source: Source) -> None:
    """With `--estimate b_rep`, the column `se` must not be taken in silence if there is a `se_rep`."""
    like_se = [name for name in sample.names if "se" in map(role_of, re.split(r"[\W_]", name))]
    rivals = [name for name in like_se if name != str(source)]
    if rivals and estimate.is_named and not role_of(estimate.name):
        raise ValueError(
            f"the standard error of {estimate.name!r} could come from "
            f"{listed([str(source), *rivals])}; choose with --se"
        )


def disagreement(evidence: Evidence, reading: Reading, check: Source) -> str:
    """The two values of |z| in a typical row."""
    ours, theirs = (z.value for z in evidence.z_ranges(reading, check))
    rows = np.flatnonzero(np.isfinite(ours + theirs))
    row = rows[np.argsort(abs(ours - theirs)[rows])[3 * len(rows) // 4]]
    cells = " and ".join(f"{c.name} = {evidence.sample.values[c.position][row]:.4g}" for c in reading.columns)
    return f"a row with {cells} has |z| = {ours[row]:.3g}, but {theirs[row]:.3g} going by {check}"


def conflict(evidence: Evidence, reading: Reading, check: Source) -> ValueError:
    return ValueError(
        f"the columns disagree: {disagreement(evidence, reading, check)}. Name the estimates with "
        f"--estimate or --ratio, or {_options(reading, check)}"
    )


def shrunk(evidence: Evidence, reading: Reading, check: Source) -> ValueError:
    return ValueError(
        f"the estimates in {reading.columns[0].name!r} seem to be shrunk already: "
        f"{disagreement(evidence, reading, check)}, and most rows fall short like this. {_UNSHRUNK}. "
        f"If they are not shrunk, {_options(reading, check)}"
    )


def _options(reading: Reading, check: Source) -> str:
    return f"say which to trust with {reading.source.option} or {check.option}"

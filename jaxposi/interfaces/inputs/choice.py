"""Lists the readings that the columns allow, and takes the one that the other columns confirm.

Names decide only where the numbers do not. If nothing is confirmed and the columns disagree grossly,
the table is refused, unless the user has named the source of the standard errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxposi.interfaces.inputs import refusals
from jaxposi.interfaces.inputs.agreement import MANY_ROWS, Agreement, Verdict
from jaxposi.interfaces.inputs.columns import Column
from jaxposi.interfaces.inputs.evidence import Evidence
from jaxposi.interfaces.inputs.readings import Effect, Reading, Source


class Choice(NamedTuple):
    """A reading, the two-sided p-values of the same hypothesis, their verdict, and remarks for the user."""

    reading: Reading
    p: Column | None
    verdict: Verdict
    remarks: list[str]


class _Score(NamedTuple):
    """The checks that involve an estimate, strongest first. A z and its p agree whichever column it is."""

    tested: Agreement
    centred: Agreement
    suits_scale: bool


def choose_reading(evidence: Evidence) -> Choice:
    effect = _choose_effect(evidence)
    sources = evidence.credible_sources(effect)
    readings = _readings(evidence, effect, sources)
    named = [reading for reading in readings if reading.source.column.is_named]
    reading = first = _first_reading(evidence, named or readings, sources)
    if effect and not named:
        refusals.check_unshrunk(evidence, first, sources)
    if not named and evidence.support(first, _tests(sources)) < Agreement.CLOSE:
        if effect:
            refusals.check_pairing(evidence.sample, effect.column, first.source)
        reading = _resolve_disagreement(evidence, first, readings, sources)

    remarks = [f"{first.source} was not used: the table's tests do not go with it."] * (reading != first)
    if joint := dict.fromkeys(column.name for column in evidence.sample.joint_tests if not column.is_named):
        remarks.append(f"Not used, as a test of several parameters at once: {', '.join(joint)}.")
    check, verdict = evidence.best_check(reading, sources)
    p = reading.source.column if reading.source.form == "p" else None
    if check and verdict.agreement == Agreement.OTHER:
        remarks.append(f"{check} was not used: it seems to test something else, or to be adjusted.")
    elif check and verdict.agreement < Agreement.OTHER:
        shrunk = " The estimates may be shrunk already." if verdict.agreement == Agreement.SHRUNK else ""
        remarks.append(f"The columns disagree: {refusals.disagreement(evidence, reading, check)}.{shrunk}")
    elif check and check.form == "p" and not verdict.is_one_sided:
        p = check.column
    return Choice(reading, p, verdict, remarks)


def _choose_effect(evidence: Evidence) -> Effect | None:
    known = evidence.sample.effects()
    scores = {effect: _score(evidence, effect) for effect in known}
    if not any(effect.column.is_named or scores[effect].tested == Agreement.CLOSE for effect in known):
        # Any other column may be the estimate, but then the numbers must show it.
        for effect in evidence.sample.unknown_effects():
            score = _score(evidence, effect)
            is_likely = score.centred == Agreement.EXACT or score.tested == Agreement.NEAR
            if score.tested == Agreement.CLOSE or (is_likely and not known):
                scores[effect] = score
    best = max(scores, key=scores.__getitem__, default=None)
    if best:
        tied = [effect.column for effect in scores if scores[effect] == scores[best]]
        refusals.check_tie(evidence.sample, best.column, tied)
    return best


def _score(evidence: Evidence, effect: Effect) -> _Score:
    sources = evidence.sample.sources(effect)
    readings, tests = [Reading(effect, source) for source in sources if source.has_units], _tests(sources)
    tested = max((evidence.support(reading, tests) for reading in readings), default=Agreement.SILENT)
    if tested >= Agreement.CLOSE:  # nothing beats that, so among such columns the name decides
        return _Score(Agreement.CLOSE, Agreement.EXACT, True)
    is_near = tested == Agreement.NEAR and len(evidence.sample.values[effect.column.position]) >= MANY_ROWS
    centred = (evidence.centring(effect, source) for source in sources if source.form == "interval")
    return _Score(
        Agreement.NEAR if is_near else Agreement.SILENT,
        max(centred, default=Agreement.SILENT),
        bool(tests) and evidence.suits_scale(effect, tests[0]),
    )


def _readings(evidence: Evidence, effect: Effect | None, sources: Sequence[Source]) -> list[Reading]:
    if effect and sources:
        return [Reading(effect, source) for source in sources]
    statistics = [source for source in sources if source.form == "statistic"]
    if not statistics:
        raise refusals.missing(evidence.sample, effect)
    statistic = statistics[0].column
    refusals.check_tie(evidence.sample, statistic, [source.column for source in statistics])
    scaled = [Reading(None, source, statistic) for source in sources if source.form in ("se", "variance")]
    return [*scaled, Reading(None, statistics[0])]


def _first_reading(evidence: Evidence, readings: Sequence[Reading], sources: Sequence[Source]) -> Reading:
    """The best supported of the readings of the best form."""
    checks = _tests(sources), [source for source in sources if source.form == "interval"]
    scores = {
        reading: [max(evidence.support(reading, some), Agreement.SILENT) for some in checks]
        for reading in readings
        if reading.source.form == readings[0].source.form
    }
    best = max(scores, key=scores.__getitem__)
    if max(scores[best]) < Agreement.CLOSE:
        tied = [reading.source.column for reading in scores if scores[reading] == scores[best]]
        refusals.check_tie(evidence.sample, best.source.column, tied)
    return best


def _resolve_disagreement(
    evidence: Evidence, first: Reading, readings: Sequence[Reading], sources: Sequence[Source]
) -> Reading:
    """Keeps a reading that no test confirms, takes another, or refuses."""
    check, (agreement, *_) = evidence.best_check(first, sources)
    if check is None or agreement == Agreement.SILENT:
        return first
    others = [other for other in readings if first.effect and other.source.columns != first.source.columns]
    confirmed = [other for other in others if evidence.support(other, _tests(sources)) >= Agreement.CLOSE]
    if agreement == Agreement.SHRUNK and not any(other.source.has_units for other in confirmed):
        refusal = refusals.shrunk if first.effect and first.source.has_units else refusals.conflict
        raise refusal(evidence, first, check)
    # Robust errors show in the statistic and the interval, beside a column of plain ones.
    near = [other for other in others if other.source == check and agreement == Agreement.NEAR]
    for other in confirmed or near:
        effect, source = other.effect, other.source
        is_own_test = source.form == "statistic" and effect and evidence.shares_signs(effect, source)
        if is_own_test or (source.form == "interval" and confirmed):
            return other
    if agreement == Agreement.GROSS:
        raise refusals.conflict(evidence, first, check)
    return first


def _tests(sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if not source.has_units]

"""The one rule: list the readings that the columns allow, and take the one that the others confirm.

Names decide only where the numbers do not. If nothing is confirmed and the columns disagree grossly,
the table is refused, unless the user has named the source of the standard errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxposi.interfaces.inputs import complaints
from jaxposi.interfaces.inputs.agreement import MANY_ROWS, Agreement, Verdict
from jaxposi.interfaces.inputs.columns import Column
from jaxposi.interfaces.inputs.evidence import Evidence
from jaxposi.interfaces.inputs.readings import Basis, Effect, Reading


class Choice(NamedTuple):
    """A reading, the two-sided p-values of the same hypothesis, their verdict, and remarks for the user."""

    reading: Reading
    p: Column | None
    verdict: Verdict
    remarks: list[str]


class _Score(NamedTuple):
    """The checks that involve an estimate, strongest first. A z and its p agree whatever that is."""

    tested: Agreement
    centred: Agreement
    suits_scale: bool


def choose_reading(evidence: Evidence) -> Choice:
    effect = _choose_effect(evidence)
    bases = evidence.credible_bases(effect)
    readings = _readings(evidence, effect, bases)
    named = [reading for reading in readings if reading.basis.columns[0].is_named]
    reading = first = _first_reading(evidence, named or readings, bases)
    if effect and not named:
        complaints.check_unshrunk(evidence, first, bases)
    if not named and evidence.support(first, _tests(bases)) < Agreement.CLOSE:
        if effect:
            complaints.check_pairing(evidence.sample, effect.column, first.basis)
        reading = _settle(evidence, first, readings, bases)

    remarks = (
        [] if reading == first else [f"{first.basis} was not used: the table's tests do not go with it."]
    )
    if joint := dict.fromkeys(column.name for column in evidence.sample.joint_tests if not column.is_named):
        remarks.append(f"Not used, as a test of several parameters at once: {', '.join(joint)}.")
    witness, verdict = evidence.witness(reading, bases)
    p = reading.basis.columns[0] if reading.basis.form == "p" else None
    if witness and verdict.agreement == Agreement.OTHER:
        remarks.append(f"{witness} was not used: it seems to test something else, or to be adjusted.")
    elif witness and verdict.agreement < Agreement.OTHER:
        shrunk = " The estimates may be shrunk already." if verdict.agreement == Agreement.SHRUNK else ""
        remarks.append(
            f"The columns disagree: {complaints.disagreement(evidence, reading, witness)}.{shrunk}"
        )
    elif witness and witness.form == "p" and not verdict.is_one_sided:
        p = witness.columns[0]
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
        complaints.check_tie(evidence.sample, best.column, tied)
    return best


def _score(evidence: Evidence, effect: Effect) -> _Score:
    bases = evidence.sample.bases(effect)
    spreads, tests = [basis for basis in bases if basis.is_spread], _tests(bases)
    tested = max((evidence.support(Reading(effect, b), tests) for b in spreads), default=Agreement.SILENT)
    if tested >= Agreement.CLOSE:  # nothing beats that, so among such columns the name decides
        return _Score(Agreement.CLOSE, Agreement.EXACT, True)
    is_near = tested == Agreement.NEAR and len(evidence.sample.values[effect.column.position]) >= MANY_ROWS
    return _Score(
        Agreement.NEAR if is_near else Agreement.SILENT,
        max(
            (evidence.centring(effect, b) for b in spreads if b.form == "interval"), default=Agreement.SILENT
        ),
        bool(tests) and evidence.suits_scale(effect, tests[0]),
    )


def _readings(evidence: Evidence, effect: Effect | None, bases: Sequence[Basis]) -> list[Reading]:
    if effect and bases:
        return [Reading(effect, basis) for basis in bases]
    statistics = [basis for basis in bases if basis.form == "statistic"]
    if not statistics:
        raise complaints.missing(evidence.sample, effect)
    (statistic,) = statistics[0].columns
    complaints.check_tie(evidence.sample, statistic, [basis.columns[0] for basis in statistics])
    scaled = [Reading(None, basis, statistic) for basis in bases if basis.form in ("se", "variance")]
    return [*scaled, Reading(None, statistics[0])]


def _first_reading(evidence: Evidence, readings: Sequence[Reading], bases: Sequence[Basis]) -> Reading:
    """The best supported of the readings of the best form."""
    witnesses = _tests(bases), [basis for basis in bases if basis.form == "interval"]
    scores = {
        reading: [max(evidence.support(reading, some), Agreement.SILENT) for some in witnesses]
        for reading in readings
        if reading.basis.form == readings[0].basis.form
    }
    best = max(scores, key=scores.__getitem__)
    if max(scores[best]) < Agreement.CLOSE:
        tied = [reading.basis.columns[0] for reading in scores if scores[reading] == scores[best]]
        complaints.check_tie(evidence.sample, best.basis.columns[0], tied)
    return best


def _settle(
    evidence: Evidence, first: Reading, readings: Sequence[Reading], bases: Sequence[Basis]
) -> Reading:
    """Keeps a reading that no test confirms, takes another, or refuses."""
    witness, (agreement, *_) = evidence.witness(first, bases)
    if witness is None or agreement == Agreement.SILENT:
        return first
    others = [other for other in readings if first.effect and other.basis.columns != first.basis.columns]
    confirmed = [other for other in others if evidence.support(other, _tests(bases)) >= Agreement.CLOSE]
    if agreement == Agreement.SHRUNK and not any(other.basis.is_spread for other in confirmed):
        complaint = complaints.shrunk if first.effect and first.basis.is_spread else complaints.conflict
        raise complaint(evidence, first, witness)
    # Robust errors show in the statistic and the interval, beside a column of plain ones.
    near = [other for other in others if other.basis == witness and agreement == Agreement.NEAR]
    for other in confirmed or near:
        if (
            other.basis.form == "statistic"
            and other.effect
            and evidence.shares_signs(other.effect, other.basis)
        ):
            return other
        if other.basis.form == "interval" and confirmed:
            return other
    if agreement == Agreement.GROSS:
        raise complaints.conflict(evidence, first, witness)
    return first


def _tests(bases: Sequence[Basis]) -> list[Basis]:
    return [basis for basis in bases if not basis.is_spread]

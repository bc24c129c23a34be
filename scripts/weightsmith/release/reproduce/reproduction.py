"""The verdicts of `reproduce`: one on the artifact, and apart from it one on what its record claims of the gate."""

from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.base.errors import UserError, listing
from weightsmith.records.loss import grade_loss
from weightsmith.records.provenance import GateClaim
from weightsmith.records.verdict import GATE_FAILURE
from weightsmith.release.reproduce import claims
from weightsmith.release.reproduce.comparison import (
    DIFFERS,
    IDENTICAL,
    INCONCLUSIVE,
    NOT_REBUILT,
    Drift,
    Outcome,
    compare,
    weigh,
)
from weightsmith.release.reproduce.corrections import correction
from weightsmith.release.reproduce.rebuilding import Rebuilder, Rebuilt
from weightsmith.release.results.record import Record
from weightsmith.release.results.verification import faults_in

CONFIRMED, REFUTED, NOT_CHECKED, NO_CLAIMS = "confirmed", "refuted", "not checked", "none"


@dataclass
class Case:
    record: Record
    folder: Path | None
    """With the artifact's files. None where only the record was given."""
    outcome: Outcome = field(default=Outcome(NOT_REBUILT))
    rebuilt: Rebuilt | None = None
    gated: Rebuilt | None = None
    """The last run of the gate that speaks for the artifact."""


def reproduce(cases: list[Case], rebuilder: Rebuilder, *, measure: bool) -> None:
    """Fills in each case. The gate runs only where figures have to decide, or with `measure`."""
    whole = {}
    for number, case in enumerate(cases):
        if case.folder and (faults := faults_in(case.folder, case.record)):
            case.outcome = Outcome(DIFFERS, f"These files are not those of their record: {listing(faults)}.")
        else:
            whole[number] = case.record
    drifts, to_gate = {}, {}
    for number, rebuilt in rebuilder.rebuild(whole, evaluated=False).items():
        case = cases[number]
        case.rebuilt = rebuilt
        found = Outcome(NOT_REBUILT, rebuilt) if isinstance(rebuilt, str) else compare(case.record, rebuilt)
        if isinstance(found, Drift):
            drifts[number] = found
            needs_gate = bool(case.folder) or measure or grade_loss(case.record.gate.quality) is not None
        else:
            case.outcome, needs_gate = found, measure and found.verdict == IDENTICAL
        if needs_gate:
            to_gate[number] = case.record
    for number, gated in rebuilder.rebuild(to_gate, evaluated=True).items():
        cases[number].gated = gated
    for number, drift in drifts.items():
        cases[number].outcome = _weigh(cases[number], drift, rebuilder)


def _weigh(case: Case, drift: Drift, rebuilder: Rebuilder) -> Outcome:
    rebuilt = case.gated or case.rebuilt
    if not isinstance(rebuilt, Record):
        return Outcome(NOT_REBUILT, f"{drift.recorded.step} gave other bytes, which could not be measured. {rebuilt}")
    if case.folder is None:
        return weigh(drift, case.record.gate.quality, rebuilt.gate.quality, of_files=False)
    try:
        case.gated = rebuilder.measure(case.record, case.folder, rebuilt)
    except UserError as error:
        case.gated = None
        return Outcome(DIFFERS, str(error))
    if isinstance(case.gated, str):
        return Outcome(DIFFERS, f"A rebuild passes the gate, and these files do not. {case.gated}")
    outcome = weigh(drift, case.gated.gate.quality, rebuilt.gate.quality, of_files=True)
    return (
        Outcome(outcome.verdict, f"{outcome.reason} Run this where it can be measured.")
        if outcome.verdict == INCONCLUSIVE
        else outcome
    )


def remarks_on_outcome(case: Case) -> list[str]:
    remarks = [case.outcome.reason]
    if case.outcome.verdict != IDENTICAL and case.rebuilt:
        remarks.append(correction(case.record, case.rebuilt) or "")
    return [line for remark in remarks for line in remark.splitlines()]


def outcome_of_claims(case: Case) -> Outcome:
    claimed = case.record.gate
    if fault := claims.contradiction(case.record, case.folder):
        return Outcome(REFUTED, f"They can't be true: {fault}.")
    said = f"The record says that the artifact {claims.in_words(claimed)}." if claims.claims_anything(claimed) else ""
    if isinstance(case.gated, str):
        return Outcome(REFUTED if said and GATE_FAILURE in case.gated else NOT_CHECKED, f"{said} {case.gated}".strip())
    if not said:
        measured = f" Here it {claims.in_words(case.gated.gate)}." if case.gated else ""
        return Outcome(NO_CLAIMS, f"The record does not say that the artifact has passed the gate.{measured}")
    if case.gated is None:
        return Outcome(NOT_CHECKED, f"{said} `--measure` runs the gate again.")
    return _against_measurement(claimed, case.gated.gate, said)


def _against_measurement(claimed: GateClaim, measured: GateClaim, said: str) -> Outcome:
    if faults := list(claims.refutations(claimed, measured)):
        return Outcome(REFUTED, f"{said} But {'; '.join(faults)}.")
    if claimed.level != measured.level or claimed.quality.keys() - measured.quality.keys():
        return Outcome(NOT_CHECKED, f"{said} This machine could show only that it {claims.in_words(measured)}.")
    return Outcome(CONFIRMED, f"Measured here, it {claims.in_words(measured)}.")

"""The verdicts of `reproduce`: one on the artifact, and apart from it one on what its record claims of the gate."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from weightsmith.base.errors import UserError, listing, printable
from weightsmith.host.config.options import GATE_ROLES
from weightsmith.records.loss import grade_loss
from weightsmith.records.provenance import GateClaim
from weightsmith.records.verdict import GATE_FAILURE
from weightsmith.records.version import VERSION
from weightsmith.release.reproduce import claims
from weightsmith.release.reproduce.comparison import (
    DIFFERS,
    IDENTICAL,
    INCONCLUSIVE,
    NOT_REBUILT,
    Drift,
    Outcome,
    compare,
    is_altered,
    weigh,
)
from weightsmith.release.reproduce.own_release import OwnRebuild, OwnReleases
from weightsmith.release.reproduce.rebuild_config import known_options, remote_address
from weightsmith.release.reproduce.rebuilding import Gated, Rebuilder, Rebuilt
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
    """By today's code."""
    own: OwnRebuild | str | None = None
    """By the record's own release, where the verdict rests on that. A text says why it does not."""
    gated: Gated | None = None
    """The last run of the gate that speaks for the artifact."""


def reproduce(cases: list[Case], rebuilder: Rebuilder, releases: OwnReleases, *, measure: bool) -> None:
    """Fills in each case. The gate runs only where figures have to decide, or with `measure`."""
    whole = {}
    for number, case in enumerate(cases):
        if case.folder and (faults := faults_in(case.folder, case.record)):
            case.outcome = Outcome(DIFFERS, f"These files are not those of their record: {listing(faults)}.")
        else:
            whole[number] = case.record
    findings: dict[int, Outcome | Drift] = {}
    for number, rebuilt in rebuilder.rebuild(whole, evaluated=False).items():
        cases[number].rebuilt = rebuilt
        findings[number] = _finding(whole[number], rebuilt)
    earlier = {n: record for n, record in whole.items() if _needs_own_release(record, findings[n], releases)}
    for number, own in releases.rebuild(earlier).items():
        findings[number] = _with_own_release(cases[number], own, findings[number])
    to_gate = {n: whole[n] for n, found in findings.items() if _needs_gate(cases[n], found, measure)}
    by_today = {n: record for n, record in to_gate.items() if not isinstance(cases[n].own, OwnRebuild)}
    for number, gated in rebuilder.rebuild(by_today, evaluated=True).items():
        cases[number].gated = gated if isinstance(gated, str) else gated.gate
    for case in map(cases.__getitem__, to_gate):
        if isinstance(case.own, OwnRebuild):
            case.gated = _measure_own_rebuild(case.record, case.own, rebuilder)
    for number, found in findings.items():
        cases[number].outcome = _weigh(cases[number], found, rebuilder) if isinstance(found, Drift) else found


def _finding(record: Record, rebuilt: Rebuilt) -> Outcome | Drift:
    return Outcome(NOT_REBUILT, rebuilt) if isinstance(rebuilt, str) else compare(record, rebuilt)


def _needs_own_release(record: Record, found: Outcome | Drift, releases: OwnReleases) -> bool:
    """Returns whether the code that made a record might give the bytes that today's has not."""
    if (record.version, record.commit) == (VERSION, releases.history.installed) or is_altered(record):
        return False
    if isinstance(found, Drift):
        return bool(found.changed_tools)
    has_inputs = releases.local or all(remote_address(record, role) for role in record.sources.keys() - GATE_ROLES)
    return found.verdict != IDENTICAL and bool(has_inputs)


def _with_own_release(case: Case, own: OwnRebuild | str, todays: Outcome | Drift) -> Outcome | Drift:
    """Returns the finding on what the record's own release has made, unless today's rebuild is the closer one."""
    case.own = own
    if isinstance(own, str):
        return todays
    found = compare(case.record, own.record)
    if isinstance(todays, Drift) and isinstance(found, Outcome) and found.verdict == DIFFERS:
        case.own = f"That release did not give its bytes either. {found.reason}"
        return todays
    return found


def _needs_gate(case: Case, found: Outcome | Drift, measure: bool) -> bool:
    if isinstance(found, Drift):
        return bool(case.folder) or measure or grade_loss(case.record.gate.quality) is not None
    return measure and found.verdict == IDENTICAL


def _measure_own_rebuild(record: Record, own: OwnRebuild, rebuilder: Rebuilder) -> Gated:
    """Returns today's figures for what an earlier release has made. Today's judge would hold it to today's methods."""
    made = replace(record, name=own.record.name, files=own.record.files)
    try:
        return rebuilder.measure(made, own.folder, own.record, verify=False)
    except UserError as error:
        return str(error)


def _weigh(case: Case, drift: Drift, rebuilder: Rebuilder) -> Outcome:
    rebuilt = case.own.record if isinstance(case.own, OwnRebuild) else case.rebuilt
    assert isinstance(rebuilt, Record)
    gate = case.gated or rebuilt.gate
    if isinstance(gate, str):
        return Outcome(NOT_REBUILT, f"{drift.recorded.step} gave other bytes, which could not be measured. {gate}")
    if case.folder is None:
        return weigh(drift, case.record.gate.quality, gate.quality, of_files=False)
    try:
        case.gated = rebuilder.measure(case.record, case.folder, rebuilt)
    except UserError as error:
        case.gated = None
        return Outcome(DIFFERS, str(error))
    if isinstance(case.gated, str) and isinstance(case.own, OwnRebuild):
        refusal, case.gated = case.gated, None
        reason = "The rebuild has other bytes, and today's gate refuses these files, as it may any of that release."
        return Outcome(INCONCLUSIVE, f"{reason} {refusal}")
    if isinstance(case.gated, str):
        return Outcome(DIFFERS, f"A rebuild passes the gate, and these files do not. {case.gated}")
    outcome = weigh(drift, case.gated.quality, gate.quality, of_files=True)
    return (
        Outcome(outcome.verdict, f"{outcome.reason} Run this where it can be measured.")
        if outcome.verdict == INCONCLUSIVE
        else outcome
    )


def remarks_on_outcome(case: Case) -> list[str]:
    """Returns the lines that explain a verdict, and that say which release has rebuilt."""
    record, remarks = case.record, [case.outcome.reason]
    if isinstance(case.own, OwnRebuild):
        remarks += [
            f"Rebuilt by its own release, Weightsmith {case.own.record.version} at commit {record.commit}, "
            f"into {case.own.folder}.",
            f"Weightsmith {VERSION} does not give these bytes. CHANGELOG.md says why, and which results were wrong.",
        ]
    else:
        if case.own:
            remarks += [f"The record is from Weightsmith {printable(record.version)}, and this is {VERSION}.", case.own]
        if dropped := known_options(record)[1]:
            remarks.append(f"These options of the record were left out: {printable(', '.join(dropped))}.")
    return [line for remark in remarks for line in remark.splitlines()]


def outcome_of_claims(case: Case) -> Outcome:
    """Returns the verdict on what the record says of the gate."""
    claimed = case.record.gate
    if fault := claims.contradiction(case.record, case.folder):
        return Outcome(REFUTED, f"They can't be true: {fault}.")
    said = f"The record says that the artifact {claims.in_words(claimed)}." if claims.claims_anything(claimed) else ""
    if isinstance(case.gated, str):
        return Outcome(REFUTED if said and GATE_FAILURE in case.gated else NOT_CHECKED, f"{said} {case.gated}".strip())
    if not said:
        measured = f" Here it {claims.in_words(case.gated)}." if case.gated else ""
        return Outcome(NO_CLAIMS, f"The record does not say that the artifact has passed the gate.{measured}")
    if case.gated is None:
        return Outcome(NOT_CHECKED, f"{said} `--measure` runs the gate again.")
    outcome = _against_measurement(claimed, case.gated, said)
    if isinstance(case.own, OwnRebuild) and outcome.verdict == CONFIRMED:
        return Outcome(
            CONFIRMED, f"{outcome.reason} Its figures were measured again; its own release's judge was not run."
        )
    return outcome


def _against_measurement(claimed: GateClaim, measured: GateClaim, said: str) -> Outcome:
    if faults := list(claims.refutations(claimed, measured)):
        return Outcome(REFUTED, f"{said} But {'; '.join(faults)}.")
    if claimed.level != measured.level or claimed.quality.keys() - measured.quality.keys():
        return Outcome(NOT_CHECKED, f"{said} This machine could show only that it {claims.in_words(measured)}.")
    return Outcome(CONFIRMED, f"Measured here, it {claims.in_words(measured)}.")

"""What a result must be before it may leave this machine, whether it is published or bundled."""

from pathlib import Path

from weightsmith.base.errors import UserError, listing, printable
from weightsmith.base.jsonfiles import read_json
from weightsmith.records.codec import from_json
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.loss import SEVERE, grade_loss, severe_loss_warning
from weightsmith.release.reproduce.claims import contradiction, in_words
from weightsmith.release.results.disclosure import private_contents, what_is_told
from weightsmith.release.results.outdated import why_outdated
from weightsmith.release.results.record import Record
from weightsmith.release.results.verification import faults_in


def require_fit_to_ship(folder: Path, record: Record, shipped: str) -> Evaluation:
    """Refuses a result that is changed, unchecked or private, and prints what it claims. `shipped` is the verb."""
    if reason := why_outdated(folder):
        raise UserError(f"{folder} is outdated, so it is not {shipped}. {printable(reason)}")
    if faults := faults_in(folder, record) or list(filter(None, [contradiction(record, folder)])):
        raise UserError(
            f"{folder} does not match its provenance.json: {printable(listing(faults))}. "
            "Move your own files out of it, or build it again."
        )
    if not record.gate.passed:
        raise UserError(
            f"{folder} has not passed the gate, so it is not {shipped}. "
            "Build it without --no-eval, or see the warnings in its eval.json."
        )
    gate = from_json(read_json(folder / EVALUATION), Evaluation, f"{folder / EVALUATION}: damaged", "Build again.")
    if private := list(private_contents(record, gate)):
        raise UserError(
            f"{folder} is not {shipped}, since its {', and its '.join(private)}. Build it again with this release, "
            "which keeps those out."
        )
    print(printable(f"By its record, {record.name} {record.target} {in_words(record.gate)}."))
    if told := what_is_told(record, gate):
        print(printable(told))
    if grade_loss(record.gate.quality) == SEVERE:
        warning = severe_loss_warning(record.target, record.gate.quality, is_calibrated=gate.calibrated)
        print(f"warning: {printable(warning)}")
    return gate

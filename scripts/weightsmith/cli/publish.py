"""`weightsmith publish`: ships a result that has passed the gate."""

from argparse import Namespace

from weightsmith.errors import UserError, listing, printable, readable_size
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.loss import SEVERE, grade_loss, severe_loss_warning
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.claims import contradiction, in_words
from weightsmith.release.destinations import destination
from weightsmith.release.outdated import why_outdated
from weightsmith.release.record import read_record
from weightsmith.release.signing import SIGNATURE, sign
from weightsmith.release.verification import faults_in


def run(arguments: Namespace) -> int:
    folder, place = arguments.folder, destination(arguments.destination)
    record = read_record(folder / PROVENANCE)
    if reason := why_outdated(folder):
        raise UserError(f"{folder} is outdated, so it is not published. {printable(reason)}")
    if faults := faults_in(folder, record) or list(filter(None, [contradiction(record, folder)])):
        raise UserError(
            f"{folder} is not what its record says: {printable(listing(faults))}. Move your own files out of it, "
            "or build it again."
        )
    if not record.gate.passed:
        raise UserError(
            f"{folder} has not passed the gate, so it is not published. "
            "Build it without --no-eval, or see the warnings in its eval.json."
        )
    print(printable(f"By its record, {record.name} {record.target} {in_words(record.gate)}."))
    if grade_loss(record.gate.quality) == SEVERE:
        print(f"warning: {printable(severe_loss_warning(record.target, record.gate.quality))}")
    files = {name: folder / name for name in (*record.files, *record.beside, PROVENANCE)}
    with run_in_cache(), scratch_folder(cache_folder() / "tmp") as scratch:
        if arguments.key:
            sign(folder, files, arguments.key, scratch / SIGNATURE)
            files[SIGNATURE] = scratch / SIGNATURE
        elif (folder / SIGNATURE).is_file():
            files[SIGNATURE] = folder / SIGNATURE
        if arguments.dry_run:
            print(f"would publish to {arguments.destination}, which has not been contacted:")
            print(*(f"  {name}  {readable_size(path.stat().st_size)}" for name, path in files.items()), sep="\n")
        else:
            print(f"published: {place.upload(files, public=arguments.public)}")
    return 0

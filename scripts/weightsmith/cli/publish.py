"""`weightsmith publish`: ships a result that has passed the gate."""

from argparse import Namespace

from weightsmith.errors import UserError, listing, readable_size
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.access import run_in_cache
from weightsmith.jsonfiles import read_json
from weightsmith.records.evaluation import EVALUATION
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.destinations import destination
from weightsmith.release.record import read_record
from weightsmith.release.signing import SIGNATURE, sign
from weightsmith.release.verification import faults_in


def run(arguments: Namespace) -> int:
    folder, place = arguments.folder, destination(arguments.destination)
    record = read_record(folder / PROVENANCE)
    if faults := faults_in(folder, record):
        raise UserError(f"{folder} is not what its record says: {listing(faults)}. Build it again.")
    if EVALUATION not in record.beside or read_json(folder / EVALUATION).get("passed") is not True:
        raise UserError(
            f"{folder} has not passed the gate, so it is not published. "
            "Build it without --no-eval, or see the warnings in its eval.json."
        )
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

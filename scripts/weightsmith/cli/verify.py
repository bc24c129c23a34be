"""`weightsmith verify`: whether a folder holds what its record says."""

from argparse import Namespace
from pathlib import Path

from weightsmith.base.errors import UserError, listing, printable
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.device_check import DEVICE_CHECK, DIGESTS
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.bundle import device_word
from weightsmith.release.pages.card import CARD
from weightsmith.release.publish.repository.layout import PLOT, Member, members_named, members_of, unrecorded
from weightsmith.release.publish.repository.ollama import PARAMS, TEMPLATE
from weightsmith.release.publish.signing import SIGNATURE, signature_fault
from weightsmith.release.reproduce.claims import claims_anything, contradiction, in_words
from weightsmith.release.results.outdated import why_outdated
from weightsmith.release.results.record import Record, read_record
from weightsmith.release.results.verification import faults_in


def run(arguments: Namespace) -> int:
    """Prints what differs from the record, and returns 1 if anything does."""
    path, key = arguments.folder, arguments.key
    if members := members_named(path):
        return int(not _verify_repository(members, key, whole=path == members[0].root))
    checks, is_beside_record = arguments.checks, path.is_file() and (path.parent / PROVENANCE).is_file()
    if path.suffix == ".json" and path.is_file() and not is_beside_record:
        print("not checked: the bundle itself. Name it before these files.")
        return int(not _verify_checks([path, *checks], None))
    path = path.parent if is_beside_record else path
    if not path.is_dir():
        raise UserError(f"{path} is not a folder. Name a result's folder, or a download of a published one.")
    if not _verify(path, key):
        return 1
    record = read_record(path)
    if DIGESTS in record.beside and (path / DEVICE_CHECK).exists():
        checks = list(dict.fromkeys([path / DEVICE_CHECK, *checks]))
    return int(not _verify_checks(checks, record))


def _verify_checks(paths: list[Path], bundle: Record | None) -> bool:
    all_passed = True
    for path in paths:
        try:
            check = device_word.read_device_check(path)
            if fault := device_word.fault_in(check, bundle):
                raise UserError(f"{path} {fault}")
            print(printable(f"the device's own word, in {path}: {device_word.in_words(check)}"))
        except (UserError, OSError) as error:
            all_passed = False
            print(printable(f"failed: {error}"))
    return all_passed


def _verify_repository(members: list[Member], key: Path | None, *, whole: bool) -> bool:
    answers = []
    for member in members:
        print(printable(f"{member.folder.name}:"))
        with run_in_cache(), scratch_folder(cache_folder() / "tmp") as scratch:
            answers.append(_verify(member.assemble(scratch / "result"), key))
        print()
    if not whole:
        return all(answers)
    root = members[0].root
    if absent := [member.folder.name for member in members_of(root) if not member.is_here]:
        print(printable(f"not here, and so not checked: {', '.join(absent)}"))
    others, for_people = unrecorded(root), {CARD, PLOT, TEMPLATE, PARAMS, *members[0].record.beside}
    strangers = [name for name in others if name not in for_people]
    if texts := [name for name in others if name in for_people]:
        print(printable(f"not checked: {listing(texts)}. They are the publisher's own, and in no record."))
    for name in strangers:
        print(f"failed: {printable(name)} is in no record")
    return all(answers) and not strangers


def _verify(folder: Path, key: Path | None) -> bool:
    record = read_record(folder)
    faults = [*faults_in(folder, record), *filter(None, [key and signature_fault(folder, key)])]
    faults = faults or list(filter(None, [contradiction(record, folder)]))
    for fault in faults:
        print(f"failed: {printable(fault)}")
    if faults:
        return False
    count = len(record.files) + len(record.beside)
    print(printable(f"verified: {count} files are those of the record of {record.name} {record.target}"))
    if claims_anything(record.gate):
        claim = f"the record says that the artifact {in_words(record.gate)}"
        print(printable(f"claimed, not checked: {claim}. `weightsmith reproduce --measure` measures that again."))
    else:
        print("claimed: nothing. The record does not say that the artifact has passed the gate.")
    if reason := why_outdated(folder):
        print(f"warning: {printable(reason)}")
    if key:
        print(f"signature: made by the owner of {key}")
    elif (folder / SIGNATURE).exists():
        print("warning: the signature was not checked. Give the publisher's public key with --key.")
    else:
        print("signature: none, so anyone could have written the record. `weightsmith reproduce` needs none.")
    return True

"""`weightsmith verify`: whether a folder holds what its record says."""

from argparse import Namespace

from weightsmith.errors import UserError, printable
from weightsmith.release.claims import claims_anything, contradiction, in_words
from weightsmith.release.outdated import why_outdated
from weightsmith.release.record import read_record
from weightsmith.release.signing import SIGNATURE, signature_fault
from weightsmith.release.verification import faults_in


def run(arguments: Namespace) -> int:
    folder, key = arguments.folder, arguments.key
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Name a result's folder, or a download of a published one.")
    record = read_record(folder)
    faults = [*faults_in(folder, record), *filter(None, [key and signature_fault(folder, key)])]
    faults = faults or list(filter(None, [contradiction(record, folder)]))
    for fault in faults:
        print(f"failed: {printable(fault)}")
    if faults:
        return 1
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
    return 0

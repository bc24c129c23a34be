"""`weightsmith verify`: whether a folder holds what its record says."""

from argparse import Namespace

from weightsmith.errors import UserError, printable
from weightsmith.release.record import read_record
from weightsmith.release.signing import SIGNATURE, signature_fault
from weightsmith.release.verification import faults_in


def run(arguments: Namespace) -> int:
    folder, key = arguments.folder, arguments.key
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Name a result's folder, or a download of a published one.")
    record = read_record(folder)
    faults = [*faults_in(folder, record), *filter(None, [key and signature_fault(folder, key)])]
    for fault in faults:
        print(f"failed: {printable(fault)}")
    if faults:
        return 1
    count, level = len(record.files) + len(record.beside), record.gate.level
    print(
        printable(f"verified: {count} files are those of the record of {record.name} {record.target} (gate: {level})")
    )
    if key:
        print(f"signature: made by the owner of {key}")
    elif (folder / SIGNATURE).exists():
        print("warning: the signature was not checked. Give the publisher's public key with --key.")
    else:
        print("signature: none, so the record itself is taken on trust. `weightsmith reproduce` needs none.")
    return 0

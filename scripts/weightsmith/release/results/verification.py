"""Holds a folder's files against its record."""

from pathlib import Path

from weightsmith.base.errors import printable
from weightsmith.host.files import files_below
from weightsmith.host.locations import REPRODUCED
from weightsmith.host.store.digests import hash_files
from weightsmith.records.device_check import DEVICE_CHECK, DIGESTS
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.signing import SIGNATURE
from weightsmith.release.results.outdated import OUTDATED
from weightsmith.release.results.record import Record

# What git and the Hub's client add to a download, and `reproduce` to the folder that it is run in.
TRANSPORT = (".git", ".gitattributes", ".cache", REPRODUCED.name)


def faults_in(folder: Path, record: Record) -> list[str]:
    """Hashes every file anew."""
    found = {name: path for name, path in files_below(folder).items() if name.partition("/")[0] not in TRANSPORT}
    listed = record.files | record.beside
    added_later = {PROVENANCE, SIGNATURE, OUTDATED, *([DEVICE_CHECK] if DIGESTS in listed else [])}
    faults = dict.fromkeys(found.keys() - listed.keys() - added_later, "is not in the record")
    hashed = hash_files([found[name] for name in listed if name in found])
    for name, digest in listed.items():
        if name not in found:
            faults[name] = "is missing"
        elif hashed[found[name]] != digest:
            faults[name] = "does not have the recorded digest"
    return [f"{printable(name)} {fault}" for name, fault in sorted(faults.items())]

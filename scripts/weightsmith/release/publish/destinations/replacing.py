"""Which files of an earlier publication give way to a new one, on the Hub and in a folder alike."""

import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path

from weightsmith.base.errors import UserError, printable
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.repository.layout import RECORDS, is_record, stored_as
from weightsmith.release.publish.signing import SIGNATURE
from weightsmith.release.results.record import Record, read_record


def records_among(files: Mapping[str, Path]) -> list[Record]:
    """Returns the records of what is to be published: one result's, or those of a repository's GGUF files."""
    return [read_record(path) for name, path in files.items() if name == PROVENANCE or is_record(name)]


def in_order_of_writing(files: Mapping[str, Path]) -> list[str]:
    """Returns their names with the records last, so that none ever names a file that is not there yet."""
    return sorted(files, key=lambda name: posixpath.basename(name) == PROVENANCE)


def replaced_files(
    files: Mapping[str, Path], there: set[str], read_earlier: Callable[[], Record], place: str, above: str
) -> set[str]:
    """Returns those of the files `there` that are an earlier publication of the same. Refuses to replace any other.

    `read_earlier` reads the record at the top of `place`. The remedy names a new folder in `above`.
    """
    records = records_among(files)

    def taken(holding: str, folder: str) -> UserError:
        return UserError(
            f"{place} holds {holding} would be lost. Publish to a folder of its own, such as {above}/{folder}."
        )

    if PROVENANCE not in files:
        if PROVENANCE in there:
            raise taken("a single result, whose record", "gguf")
        # Any other quant stays, with its record.
        folders = tuple(f"{RECORDS}/{record.target}/" for record in records)
        stored = {each for record in records for name in record.files for each in stored_as(name, there)}
        return stored | {name for name in there if name.startswith(folders)}
    if any(map(is_record, there)):
        raise taken("a repository of GGUF files, whose card", records[0].target)
    if PROVENANCE not in there:
        return set()
    if (earlier := read_earlier()).target != records[0].target:
        raise taken(f"a {printable(earlier.target)}, whose record", records[0].target)
    return there & {*earlier.files, *earlier.beside, PROVENANCE, SIGNATURE}

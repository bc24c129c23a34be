"""`weightsmith reproduce`: rebuilds artifacts from their records, and says whether the same came out."""

import os
import shutil
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import printable
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.locations import REPRODUCED, cache_folder
from weightsmith.host.store import shared, store
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.version import commit
from weightsmith.release.publish.destinations import destination
from weightsmith.release.publish.repository.layout import members_named
from weightsmith.release.reproduce.comparison import EQUIVALENT, IDENTICAL
from weightsmith.release.reproduce.history import History, installed_from
from weightsmith.release.reproduce.own_release import OwnReleases
from weightsmith.release.reproduce.rebuilding import Rebuilder
from weightsmith.release.reproduce.reproduction import (
    NOT_CHECKED,
    REFUTED,
    Case,
    outcome_of_claims,
    remarks_on_outcome,
    reproduce,
)
from weightsmith.release.results.record import read_record

RECORD_ALONE = {
    IDENTICAL: "Only the record was given. Its recipe gives the digests that it lists; no copy of the files was seen.",
    EQUIVALENT: "Only the record was given. A rebuild is as good as it claims; the files that it lists were not seen.",
}


def run(arguments: Namespace) -> int:
    """Prints a verdict on each record, and returns 0 only if all are reproduced."""
    with run_in_cache(), scratch_folder(cache_folder() / "tmp") as scratch:
        cases = [case for number, each in enumerate(arguments.records) for case in _load(each, scratch / str(number))]
        # An empty store, so that every step has to run. The images are kept.
        os.environ.update(
            {"WEIGHTSMITH_CACHE": str(cache_folder()), store.PRIVATE_STORE_VARIABLE: str(scratch / "store")}
        )
        os.environ.pop(shared.ADDRESS_VARIABLE, None)
        with mutex(REPRODUCED / ".lock", waiting=f"Waiting for another run in {REPRODUCED}."):
            given = arguments.source, arguments.profile, arguments.passed_flags
            history = History(installed_from(), commit(), scratch / "history")
            reproduce(cases, Rebuilder(*given), OwnReleases(history, *given), measure=arguments.measure)
        answers = [_tell(case, measure=arguments.measure) for case in cases]
    return int(not all(answers))


def _load(address: str, scratch: Path) -> list[Case]:
    is_published = "://" in address
    path = destination(address).download(scratch / "download") if is_published else Path(address).expanduser()
    if members := members_named(path):
        return [
            Case(replace(member.record, origin=address), member.assemble(scratch / str(number)))
            for number, member in enumerate(members)
        ]
    if is_published:
        return [Case(replace(read_record(scratch / "download"), origin=address), scratch / "download")]
    if path.suffix == ".gguf":
        path = path.parent
    record = read_record(path)
    if not path.is_dir():
        return [Case(record, None)]
    if path.resolve().is_relative_to(REPRODUCED.resolve()):
        # The rebuild would replace it before it is measured.
        return [Case(record, shutil.copytree(path, scratch))]
    return [Case(record, path)]


def _tell(case: Case, *, measure: bool) -> bool:
    """Returns whether the answer is yes."""
    record, verdict, claims = case.record, case.outcome.verdict, outcome_of_claims(case)
    lines = [f"{record.name} {record.target}, from {record.origin}", f"verdict: {verdict}"]
    lines += [f"  {remark}" for remark in remarks_on_outcome(case)]
    if case.folder is None and verdict in RECORD_ALONE:
        lines += ["files: not checked", f"  {RECORD_ALONE[verdict]}"]
    lines += [f"claims: {claims.verdict}", *(f"  {line}" for line in claims.reason.splitlines())]
    print("", *map(printable, lines), sep="\n")
    is_doubtful = claims.verdict == REFUTED or (measure and claims.verdict == NOT_CHECKED)
    return verdict in (IDENTICAL, EQUIVALENT) and not is_doubtful

"""Which files in the working folder Weightsmith has made, and so may replace. Trainers write to results/ too."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.files import load_record
from weightsmith.host.locations import REPORT_STEMS, RESULTS
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord
from weightsmith.records.provenance import PROVENANCE, Statement

REPORT_OPENINGS = {
    "html": rb"\s*<!doctype html>.*<title>Weightsmith report</title>",
    "json": rb'\{\s*"format_version": \d+,\s*"results"',
    "csv": rb"model,target,passed,level,size_bytes,",
}

Made = dict[str, str | None]
"""The files that we have put into a folder, each with its digest where a record gives that."""


def made_in(folder: Path) -> Made:
    """Lists the files that we have put into a folder. Refuses a folder that holds something, and no record of ours."""
    if statement := load_record(folder / PROVENANCE, Statement):
        listed = (*statement.subject, *statement.predicate.run_details.byproducts)
        return {PROVENANCE: None, **{file.name: file.digest.sha256 for file in listed}}
    if handoff := load_record(folder / HANDOFF_FILE, HandoffRecord):
        files = {f"{part}/{name}": d for part, each in handoff.parts.items() for name, d in each.files.items()}
        return {HANDOFF_FILE: None, **files, **handoff.beside}
    if load_record(folder / EVALUATION, Evaluation):
        return {EVALUATION: None}
    is_blocked = any(path.exists() and not path.is_dir() for path in (folder, folder.parent))
    if is_blocked or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(
            f"{folder if folder.exists() else folder.parent} is there already, and Weightsmith did not make it. "
            "Give the model another name (`--name`, or its key in the config), or move that away."
        )
    return {}


def refuse_writing_inside(folder: Path, sources: Iterable[Path], remedy: str) -> None:
    """Raises if the folder lies within any of the sources, with this remedy."""
    for source in sources:
        if folder.resolve().is_relative_to(source.resolve()):
            raise UserError(
                f"{folder.absolute()} is within the source {source}, and a source is never written to. {remedy}"
            )


def refuse_working_inside(sources: Iterable[Path]) -> None:
    """Raises if results/ would lie within any of the sources."""
    refuse_writing_inside(
        RESULTS, sources, "Run Weightsmith from a folder outside it, and name the source by its path."
    )


def report_paths() -> dict[str, Path]:
    """Returns results/report.* by kind, or another name where that would replace a file of the user's."""
    return {kind: _report_path(kind) for kind in REPORT_OPENINGS}


def _report_path(kind: str) -> Path:
    for path in (RESULTS / f"{stem}.{kind}" for stem in REPORT_STEMS):
        if not path.exists() or _is_our_report(path, kind):
            return path
    raise UserError(f"The report would replace {path}, which Weightsmith did not make. Move that away.")


def _is_our_report(path: Path, kind: str) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as handle:
        return bool(re.match(REPORT_OPENINGS[kind], handle.read(1024), re.DOTALL))

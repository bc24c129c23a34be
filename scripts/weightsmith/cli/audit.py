"""`weightsmith audit`: whether somebody's GGUF file comes from the model that it claims."""

import os
from argparse import Namespace
from pathlib import Path

from weightsmith.base.errors import UserError, printable
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.config.addresses import parse_source
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder, work
from weightsmith.host.plan.survey import survey_source
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.host.store import shared
from weightsmith.host.store.access import run_in_cache
from weightsmith.host.store.manifest import load_manifest
from weightsmith.records.codec import from_json
from weightsmith.records.inspection import AUDIT_FILE, Audit
from weightsmith.records.orders import LocalOrder
from weightsmith.sources.options import NormalizeOptions

MODEL = "source"
MOST_SHOWN = 10


def run(arguments: Namespace) -> int:
    """Prints the differences by subject, and returns 0 only if the file surely comes from the source."""
    report = _audit(_parts_of(arguments.file), arguments)
    print()
    for subject, differences in report.differences.items():
        doubts = report.doubts.get(subject, [])
        print(f"{subject}: {_word(differences, doubts, 'differs', 'matches')}")
        for line in (*differences[:MOST_SHOWN], *doubts):
            print(f"  {printable(line)}")
        if len(differences) > MOST_SHOWN:
            print(f"  And {len(differences) - MOST_SHOWN} more.")
    print(*(f"note: {printable(remark)}" for remark in report.remarks), sep="\n")
    differs, is_doubtful = any(report.differences.values()), any(report.doubts.values())
    print(f"verdict: {_word(differs, is_doubtful, 'differs from the source', 'comes from the source')}")
    if is_doubtful and not differs:
        print("  To be sure, build this type from the source yourself, or `reproduce` the file's record if it has one.")
    return int(differs or is_doubtful)


def _word(differences: object, doubts: object, if_different: str, if_same: str) -> str:
    if differences:
        return if_different
    return "inconclusive" if doubts else if_same


def _parts_of(file: Path) -> dict[str, str]:
    if file.is_file():
        survey = survey_source(str(file.absolute()), NormalizeOptions())
        order = survey.inputs["source"].order
        if isinstance(order, LocalOrder) and survey.layouts["source"].kind == "gguf":
            return order.paths
    raise UserError(f"{file} is not a GGUF file. Download the file, or the first of its parts, and name it.")


def _absolute(source: list[str]) -> list[str]:
    return [str(address)] if isinstance(address := parse_source(source), Path) else source


def _audit(parts: dict[str, str], arguments: Namespace) -> Audit:
    """Runs the workflow in a folder of its own. The source's checkpoint and the report are cached as any step is."""
    # A projector is a file of its own, so the source's vision part plays no part.
    normalize = {"text_only": True} | ({"base": _absolute([arguments.base])} if arguments.base else {})
    model = {
        "source": _absolute(arguments.source),
        # Any type will do, since the audit reads each tensor's from the file.
        "targets": ["gguf-f16"],
        "options": {"eval": {"enabled": False}, "normalize": normalize},
        "given": {"files": parts},
    }
    shared.settle()
    os.environ["WEIGHTSMITH_CACHE"] = str(cache_folder())
    with run_in_cache(), scratch_folder(cache_folder() / "tmp") as folder:
        wanted = work("audit", MODEL)
        if run_workflow({"models": {MODEL: model}}, None, [], folder, [wanted]):
            raise UserError("The file or its source can't be read, so nothing was compared.")
        report = load_manifest(folder / wanted).path(AUDIT_FILE)
        return from_json(read_json(report), Audit, "No report", "Run again.")

"""`weightsmith audit`: whether somebody's GGUF file comes from the model that it claims."""

import os
from argparse import Namespace
from pathlib import Path

from weightsmith.base.errors import UserError, printable
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.config.addresses import parse_source
from weightsmith.host.files import files_below, scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import cache_folder, result_folder
from weightsmith.host.plan.survey import survey_source
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.host.steps.execution import Console, Task, execute
from weightsmith.host.steps.table import program_of
from weightsmith.host.store import shared
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.codec import from_json
from weightsmith.records.inspection import AUDIT_FILE, Audit
from weightsmith.records.orders import LocalOrder
from weightsmith.sources.options import NormalizeOptions
from weightsmith.targets.formats import FORMATS

MOST_SHOWN = 10


def run(arguments: Namespace) -> int:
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
    options = {"eval": {"enabled": False}, "normalize": {"base": _absolute([arguments.base])} if arguments.base else {}}
    config = {"models": {"source": {"source": _absolute(arguments.source), "targets": ["hf"], "options": options}}}
    shared.settle()
    os.environ["WEIGHTSMITH_CACHE"] = str(cache_folder())
    with run_in_cache(), scratch_folder(cache_folder() / "tmp") as folder:
        if run_workflow(config, None, ["--quiet", "all", "--no-hooks"], folder):
            raise UserError("The source can't be read, so nothing was compared.")
        files = {f"checkpoint/{n}": path for n, path in files_below(folder / result_folder("source", "hf")).items()}
        (folder / "out").mkdir()
        (folder / "map").mkdir()
        with (cache_folder() / "audit.log").open("w", encoding="utf-8") as log:
            console = Console("audit", log, len(os.sched_getaffinity(0)))
            is_native = read_json(files["checkpoint/config.json"])["model_type"] in (FORMATS["gguf"].families or ())
            step, image = ("map_native", "convert") if is_native else ("map_upstream", "upstream")
            task = Task(program_of(f"targets.gguf.{step}"), image, {"mtp": True})
            execute(task, ensure_image(task.image, console.threads), files, folder / "map", console)
            files |= {f"map/{name}": path for name, path in files_below(folder / "map").items()}
            files |= {f"artifact/{name}": Path(path) for name, path in parts.items()}
            task = Task(program_of("evaluate.gguf.audit"), "reference")
            execute(task, ensure_image(task.image, console.threads), files, folder / "out", console)
        return from_json(read_json(folder / "out" / AUDIT_FILE), Audit, "No report", "Run again.")

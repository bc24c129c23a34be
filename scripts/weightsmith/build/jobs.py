"""The program in every rule's `shell:`. It does one job and tells the ledger how that went."""

import argparse
import gc
import json
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.build import ledger, shared, store
from weightsmith.build.digests import file_digest, remembered_digest
from weightsmith.build.engine_steps import EngineStep
from weightsmith.build.execution import Console, OutOfMemory, Task
from weightsmith.build.files import save_record
from weightsmith.build.images import ensure_image
from weightsmith.build.inspection import MODULE, inspect_source
from weightsmith.build.manifest import Manifest, joint_history, load_manifest
from weightsmith.build.recovery import end_with_snakemake
from weightsmith.build.runner import is_stored, ordered_task, run_step
from weightsmith.build.space import LackOfSpace, explained
from weightsmith.build.tools import apptainer_program
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json


@dataclass(frozen=True)
class Request:
    order: Json
    inputs: list[Path]
    output: Path
    console: Console

    def manifests(self) -> dict[str, Manifest]:
        return _manifests(self.inputs)


def _manifests(inputs: list[Path]) -> dict[str, Manifest]:
    """An input's role is its file's stem. An image is named in the order instead."""
    return {path.stem: load_manifest(path) for path in inputs if path.suffix == ".json"}


def needs_no_work(order: Json, inputs: list[Path], output: Path) -> bool:
    """Whether a step's job will only read the store, or repeat why it failed."""
    if ledger.lasting_fault(output):
        return True
    if ledger.is_forced(output):
        return False
    if order["job"] == "engine":
        return EngineStep(order, _manifests(inputs)).is_stored()
    return is_stored(ordered_task(order), order["image"], _manifests(inputs))


def build_image(request: Request) -> str:
    # Here, since a compute node may have no network to install it through.
    apptainer_program()
    image = ensure_image(request.order["image"], request.console.threads, rebuild=ledger.is_forced(request.output))
    save_record(request.output, {"sha256": image.sha256})
    return "done"


def take_local_files(request: Request) -> str:
    paths = request.order["paths"]
    files: dict[str, str] = {}
    # As a daemon, so that a fault in the headers ends the job at once. After an OSError the loop below meets it too.
    hashing = threading.Thread(target=_hash_into, args=(files, paths), daemon=True)
    hashing.start()
    first_look = request.order.get("first_look")
    if first_look and not all(remembered_digest(Path(path)) for path in paths.values()):
        task = Task(MODULE, first_look["params"], isolation_required=first_look["isolation"] == "required")
        inspect_source({"source": request.order}, task, first_look["image"], request.console)
    hashing.join()
    files = {name: files.get(name) or file_digest(Path(path)) for name, path in paths.items()}
    origin = request.order["origin"] | {"files": files}
    Manifest(files, outside=paths, sources={request.output.stem: origin}).save(request.output)
    return "done"


def _hash_into(files: dict[str, str], paths: dict[str, str]) -> None:
    with suppress(OSError):
        for name, path in paths.items():
            files[name] = file_digest(Path(path))


def fetch(request: Request) -> str:
    from weightsmith.sources.remote import cached_copies

    copies = cached_copies(request.order["params"])
    task = replace(
        ordered_task(request.order), network=True, unkeyed_files={f"cached/{n}": p for n, p in copies.items()}
    )
    manifest, status = _run(request, task)
    origin = request.order["origin"] | {"files": manifest.files}
    replace(manifest, sources={request.output.stem: origin}).save(request.output)
    return status


def step(request: Request) -> str:
    manifest, status = _run(request, ordered_task(request.order))
    manifest.save(request.output)
    return status


def engine_step(request: Request) -> str:
    forced = ledger.is_forced(request.output)
    manifest, ran = EngineStep(request.order, request.manifests()).run(request.console, force=forced)
    manifest.save(request.output)
    return _tell(request, manifest, ran)


def _run(request: Request, task: Task) -> tuple[Manifest, str]:
    forced = ledger.is_forced(request.output)
    task = replace(task, least_space=ledger.least_space(request.output))
    manifest, ran = run_step(task, request.order["image"], request.manifests(), request.console, force=forced)
    return manifest, _tell(request, manifest, ran)


def _tell(request: Request, manifest: Manifest, ran: bool) -> str:
    if ran:
        ledger.note_ran(manifest.steps[-1]["key"])
    request.console.say(f"ran in {manifest.steps[-1]['seconds']:.1f} s" if ran else "cached")
    return "ran" if ran else "cached"


def release_result(request: Request) -> str:
    from weightsmith.release.result import release

    result = release(request.order, request.manifests())
    # Here, since a compute node may have no network.
    shared.upload(step["key"] for step in result.steps)
    replace(result, steps=[step | {"cached": not ledger.has_run(step["key"])} for step in result.steps]).save(
        request.output
    )
    return "done"


def report(request: Request) -> str:
    from weightsmith.release.report import write_report

    write_report()
    return "done"


def hand_off(request: Request) -> str:
    from weightsmith.build.handoff import write_handoff

    manifests = dict(zip(request.order["parts"], map(load_manifest, request.inputs), strict=True))
    write_handoff(request.order["name"], request.order, manifests).save(request.output)
    shared.upload(step["key"] for step in joint_history(manifests.values())[1])
    return "done"


def take_handed_part(request: Request) -> str:
    from weightsmith.build.handoff import take_part

    take_part(request.order).save(request.output)
    return "done"


def refuse(request: Request) -> str:
    raise UserError(request.order["message"])


JOBS: dict[str, Callable[[Request], str]] = {
    "image": build_image,
    "local": take_local_files,
    "fetch": fetch,
    "step": step,
    "engine": engine_step,
    "handoff": hand_off,
    "handed": take_handed_part,
    "release": release_result,
    "report": report,
    "refuse": refuse,
}


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("order", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--inputs", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    # Unwinds, so that the container is ended and its scratch folder removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    end_with_snakemake()
    label = " ".join(arguments.log.with_suffix("").parts[1:])
    try:
        return _do(arguments, label)
    # Where even the log or the ledger can't be written.
    except OSError as error:
        print(f"{label}: error: {explained(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _do(arguments: argparse.Namespace, label: str) -> int:
    if fault := ledger.lasting_fault(arguments.output):
        print(f"{label}: error: {fault}", file=sys.stderr)
        arguments.log.write_text(f"error: {fault}\n", encoding="utf-8", errors="backslashreplace")
        return 1
    with arguments.log.open("w", encoding="utf-8", errors="backslashreplace") as log:
        console = Console(label, log, arguments.threads)
        request = Request(json.loads(arguments.order.read_bytes()), arguments.inputs, arguments.output, console)
        try:
            with store.in_use():
                status = JOBS[request.order["job"]](request)
        except (UserError, OSError) as error:
            message = explained(error)
            console.say(f"error: {message}")
            ledger.record(request.output, label, "failed", message)
            if request.order["job"] in ("step", "engine") and not isinstance(
                error, OSError | OutOfMemory | LackOfSpace
            ):
                ledger.record_lasting_fault(request.output, message)
            return 1
    ledger.record(request.output, label, status)
    return 0


if __name__ == "__main__":
    status = main()
    # Spares the interpreter a last walk over everything that was imported.
    gc.freeze()
    sys.exit(status)

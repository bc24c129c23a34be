"""`weightsmith doctor --engines`: every builder that this machine can have, tried on a tiny model."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from weightsmith.base.devices import CPU, Device, parse_device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, json_text
from weightsmith.engines.builders import BUILDERS, Builder, EngineTarget, refuse_device
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.host.anonymity import anonymous
from weightsmith.host.files import load_record, scratch_folder
from weightsmith.host.gpu.machine import find_gpu
from weightsmith.host.gpu.tiny_model import write_tiny_model
from weightsmith.host.images.vendor import vendor_definition
from weightsmith.host.locations import FAILURES, cache_folder, result_folder
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.version import VERSION, commit

MODEL = "tiny"
PRECISIONS = ("fp16", "int4")
EVAL_TOKENS = 256
LAST_LINES = 40
REPORT_VERSION = 1
LOGS = "doctor-logs"


def try_engines() -> bool:
    """Returns whether all have passed the gate."""
    device, gpu_fault = _device()
    obstacles = {name: obstacle for name, builder in BUILDERS.items() if (obstacle := _obstacle(builder, device))}
    builders = [builder for name, builder in BUILDERS.items() if name not in obstacles]
    targets = [EngineTarget(builder.own_precision(each), builder).name for builder in builders for each in PRECISIONS]
    print(
        f"engines: trying {', '.join(targets)} on {device}. The first time, images and compiling take longest.",
        flush=True,
    )
    with scratch_folder(cache_folder() / "tmp") as scratch:
        options = {"eval": {"tokens": EVAL_TOKENS}, "engine": {"device": CPU} if device.is_cpu else {}}
        model = {"source": str(write_tiny_model(scratch / MODEL)), "targets": targets, "options": options}
        (folder := scratch / "work").mkdir()
        run_workflow({"models": {MODEL: model}}, "jetson" if device.jetpack else None, [], folder)
        outcomes = {target: _outcome(folder, target) for target in targets}
        shutil.rmtree(cache_folder() / LOGS, ignore_errors=True)
        if (folder / "logs").is_dir():
            shutil.move(folder / "logs", cache_folder() / LOGS)
    machine = _machine(device, gpu_fault)
    report = {"format_version": REPORT_VERSION, "weightsmith": VERSION, "commit": commit(), "machine": machine}
    path = Path(f"weightsmith-doctor-{datetime.now(UTC):%Y%m%d-%H%M%S}.json")
    with path.open("x") as file:
        file.write(json_text(report | {"engines": outcomes, "not_tried": obstacles}))
    for target, outcome in outcomes.items():
        print(f"{target}: {'works' if outcome['works'] else 'FAILED'}")
    print(f"report: {path}. It holds only words that are known to be harmless, so you can attach it to a bug report.")
    print(f"logs: {cache_folder() / LOGS}. These are whole, and may name your folders and addresses.")
    return all(outcome["works"] for outcome in outcomes.values())


def _machine(device: Device, gpu_fault: str | None) -> Json:
    return {
        "architecture": platform.machine(),
        "kernel": _version_in(platform.release()),
        "python": platform.python_version(),
        "cores": len(os.sched_getaffinity(0)),
        "device": {
            "name": anonymous(device.name),
            "sm": device.sm,
            "memory_gb": device.memory_gb,
            "jetpack": device.jetpack,
            "l4t": device.l4t,
            "driver": _version_in(device.driver or ""),
        },
        "gpu_fault": gpu_fault,
    }


def _version_in(text: str) -> str | None:
    """Its numbers alone, since whoever builds a kernel or a library may add any name."""
    version = re.search(r"\d+(\.\d+)+", text)
    return version[0] if version else None


def _device() -> tuple[Device, str | None]:
    try:
        gpu = find_gpu()
    except UserError as error:
        return parse_device(CPU), anonymous(str(error))
    return gpu.device if gpu else parse_device(CPU), None


def _obstacle(builder: Builder, device: Device) -> str | None:
    try:
        refuse_device(builder, device)
        if builder.needs_gpu and not device.is_cpu:
            vendor_definition(builder.name, builder.title, device, EngineOptions())
    except UserError as error:
        return anonymous(str(error).partition(". ")[0])
    return None


def _outcome(folder: Path, target: str) -> Json:
    result = folder / result_folder(MODEL, target)
    if gate := load_record(result / EVALUATION, Evaluation):
        engine, speed = load_record(result / DESCRIPTION, Json) or {}, dict(gate.speed or {})
        return {
            "works": gate.level == "ran",
            "engine": {"version": _version_in(engine.get("toolchain", "")), "limits": engine.get("limits")},
            "checks": [
                {"name": check.name, "status": check.status, "detail": anonymous(check.detail)}
                for check in gate.checks
                if check.stage == "engine"
            ],
            "speed": {name: speed.get(name) for name in ("tokens_per_second", "peak_memory_bytes")},
        }
    error = (load_record(folder / FAILURES, Json) or {}).get(f"{MODEL}/{target}", "The run stopped before its steps.")
    return {"works": False, "error": anonymous(error), "logs": dict(_last_lines(folder / "logs" / MODEL / target))}


def _last_lines(folder: Path) -> Iterator[tuple[str, list[str]]]:
    for log in sorted(folder.glob("*.log")):
        last_lines = log.read_text(errors="replace").splitlines()[-LAST_LINES:]
        yield log.name, anonymous("\n".join(last_lines)).splitlines()

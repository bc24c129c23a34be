"""What one run's jobs and its Snakemake process tell each other, through a folder of that run."""

import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from weightsmith.build.digests import value_digest
from weightsmith.build.files import load_record, save_record
from weightsmith.build.locations import RUNS
from weightsmith.jsonfiles import Json

RUN_VARIABLE = "WEIGHTSMITH_RUN"


def _folder() -> Path:
    return RUNS / os.environ.get(RUN_VARIABLE, "unnamed")


def open_run(planned: Iterable[str], forced: Iterable[str], space: Mapping[str, int]) -> None:
    """Takes the outputs of the jobs that will run, those that the user has forced, and the space that each needs."""
    os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    save_record(_folder() / "run.json", {"planned": sorted(planned), "forced": sorted(forced), "space": space})


def least_space(output: Path) -> int:
    return int((load_record(_folder() / "run.json") or {}).get("space", {}).get(str(output), 0))


def is_forced(output: Path) -> bool:
    return str(output) in (load_record(_folder() / "run.json") or {}).get("forced", ())


def _fault_path(output: Path | str) -> Path:
    return _folder() / "faults" / f"{value_digest(str(output))}.json"


def record_lasting_fault(output: Path | str, message: str) -> None:
    """For a fault that no retry with more memory or time would mend."""
    if RUN_VARIABLE in os.environ:
        save_record(_fault_path(output), {"message": message})


def lasting_fault(output: Path | str) -> str | None:
    return (load_record(_fault_path(output)) or {}).get("message")


def record(output: Path, label: str, status: str, message: str = "") -> None:
    event = {"output": str(output), "label": label, "status": status, "message": message}
    save_record(_folder() / "events" / f"{uuid.uuid4().hex}.json", event)


def warn(message: str) -> None:
    """For the summary to repeat."""
    if RUN_VARIABLE in os.environ:
        record(Path(value_digest(message)), "", "warning", message)


def note_ran(key: str) -> None:
    save_record(_folder() / "ran" / key, {})


def has_run(key: str) -> bool:
    return (_folder() / "ran" / key).exists()


def close_run() -> tuple[list[Json], set[str]]:
    """The last event of each job, and the planned outputs that were not made."""
    paths = sorted(_folder().glob("events/*.json"), key=lambda path: path.stat().st_mtime_ns)
    events = {event["output"]: event for event in filter(None, map(load_record, paths))}
    planned = (load_record(_folder() / "run.json") or {}).get("planned", ())
    shutil.rmtree(_folder(), ignore_errors=True)
    made = {output for output, event in events.items() if event["status"] != "failed"}
    return list(events.values()), set(planned) - made

"""The step runner: a step's output comes from the store if its key is there, and else from its image."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from weightsmith.build import shared, store
from weightsmith.build.code import code_digest
from weightsmith.build.execution import NO_ISOLATION, Console, Task, execute
from weightsmith.build.files import files_below, locked, size_of
from weightsmith.build.images import ImageName, ensure_image, recipe_of
from weightsmith.build.locations import cache_folder
from weightsmith.build.manifest import Manifest, joint_history
from weightsmith.build.space import require_space
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json


def ordered_task(order: Json) -> Task:
    return Task(f"weightsmith.{order['module']}", order["params"], isolation_required=order["isolation"] == "required")


def _identity(task: Task, image: ImageName, inputs: Mapping[str, Manifest]) -> Json:
    return {
        "step": task.module.removeprefix("weightsmith."),
        "code": code_digest(task.module),
        "recipe": recipe_of(image).digest,
        "params": task.params,
        "inputs": {name: manifest.digest for name, manifest in sorted(inputs.items())},
    }


def _stored(key: str, task: Task, *, download: bool) -> Json | None:
    """The step's record, from the store or else from the shared cache."""
    if record := _usable(store.find_step(key), task):
        return record
    record = _usable(shared.find_step(key), task)
    return shared.download(record) if download else record


def is_stored(task: Task, image: ImageName, inputs: Mapping[str, Manifest], *, download: bool = False) -> bool:
    """Only a download shows whether the shared cache really has what its record names."""
    return bool(_stored(store.key_of(_identity(task, image, inputs)), task, download=download))


def run_step(
    task: Task, image: ImageName, inputs: Mapping[str, Manifest], console: Console, *, force: bool = False
) -> tuple[Manifest, bool]:
    """Returns the output, and whether the step had to run."""
    identity = _identity(task, image, inputs)
    key = store.key_of(identity)
    record = None if force else _usable(store.find_step(key), task)
    ran = False
    if record is None:
        waiting = f"{console.label}: waiting for another run of the same step"
        with locked(cache_folder() / "locks" / key, waiting=waiting):
            if not force:
                record = _stored(key, task, download=True)
            if ran := record is None:
                record = {"format_version": store.RECORD_VERSION, "key": key, **identity}
                record |= _run(task, image, inputs, key, console)
                store.save_step(record)
    assert record is not None
    sources, steps = joint_history(inputs.values())
    return Manifest(record["outputs"], sources=sources, steps=[*steps, record]), ran


def _usable(record: Json | None, task: Task) -> Json | None:
    return None if record and task.isolation_required and record["isolation"] == NO_ISOLATION else record


def _run(task: Task, image_name: ImageName, inputs: Mapping[str, Manifest], key: str, console: Console) -> Json:
    image = ensure_image(image_name, console.threads)
    started, seen = time.monotonic(), _outside_states(inputs)
    _require_unchanged(inputs, seen)
    files = {f"{role}/{name}": given.path(name) for role, given in inputs.items() for name in given.files}
    # A download finds what an earlier try left there, and goes on from it.
    output = cache_folder() / ("downloads" if task.network else "tmp") / key
    if not task.network:
        shutil.rmtree(output, ignore_errors=True)
    require_space(cache_folder(), task.least_space - size_of(output))
    output.mkdir(parents=True, exist_ok=True)
    outputs = None
    try:
        try:
            outcome = execute(task, image, files, output, console)
        finally:
            # Also after a failure, which it would explain.
            _require_unchanged(inputs, seen)
        outputs = {name: store.add_blob(path, outcome.digests.get(name)) for name, path in files_below(output).items()}
    finally:
        if outputs is not None or not task.network:
            shutil.rmtree(output, ignore_errors=True)
    return {
        "image": image.description(),
        "isolation": outcome.isolation,
        "seconds": round(time.monotonic() - started, 2),
        "peak_memory_bytes": outcome.peak_memory_bytes,
        "notes": outcome.notes,
        "outputs": outputs,
    }


def _outside_states(inputs: Mapping[str, Manifest]) -> dict[Path, tuple[int, int]]:
    """These show even an edit that was undone. A linked file's ctime is left out, since each link changes it."""
    paths = filter(Path.exists, (Path(path) for manifest in inputs.values() for path in manifest.outside.values()))
    statuses = {path: path.stat() for path in paths}
    return {path: (each.st_mtime_ns, each.st_ctime_ns * (each.st_nlink == 1)) for path, each in statuses.items()}


def _require_unchanged(inputs: Mapping[str, Manifest], seen: Mapping[Path, tuple[int, int]]) -> None:
    touched = [path for path, state in _outside_states(inputs).items() if state != seen.get(path)]
    changed = touched or [manifest.path(name) for manifest in inputs.values() for name in manifest.changed_files()]
    if changed:
        raise UserError(f"{changed[0]} changed during the run, so nothing was kept. Run again.")

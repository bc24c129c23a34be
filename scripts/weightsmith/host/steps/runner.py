"""The step runner: a step's output comes from the store if its key is there, and else from its image."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.host.files import PRIVATE_FOLDER, mutex, size_of
from weightsmith.host.images.images import ensure_image, recipe_digest
from weightsmith.host.locations import cache_folder
from weightsmith.host.snakemake import ledger
from weightsmith.host.steps.execution import Console, Task, execute
from weightsmith.host.steps.outputs import copy_linked_files, input_at, store_outputs
from weightsmith.host.steps.program import for_own_model
from weightsmith.host.store import shared, store
from weightsmith.host.store.keys import key_of
from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.host.store.privacy import holds_users_text, mode_of_weights, require_own_roles, will_hold_users_text
from weightsmith.host.store.promises import promise, promise_inputs
from weightsmith.records.steps import FETCH_STEP, NO_ISOLATION, Identity, StoredStep

Inputs = Mapping[str, Manifest]
"""By the role under which the step sees each."""


@dataclass(frozen=True)
class StepResult:
    manifest: Manifest
    ran: bool


def run_step(
    task: Task, inputs: Inputs, console: Console, *, force: bool = False, prepare: Callable[[Task], Task] | None = None
) -> StepResult:
    """Returns a step's stored output, or runs it. Only then is `prepare` called, to add what is in no key."""
    identity = _identity(task, inputs)
    promise(key_of(identity))
    with _alone_with(key_of(identity), console):
        if not force and (found := find_result(task, inputs)):
            return found
        record = _run(prepare(task) if prepare else task, inputs, identity, console, afresh=force)
        store.save_step(record)
        _set_modes(record, inputs)
    return StepResult(_manifest(record, inputs), ran=True)


def find_result(task: Task, inputs: Inputs, *, download: bool = True) -> StepResult | None:
    """Looks in the store and then the shared cache. Only a download shows that the latter has the files."""
    identity = _identity(task, inputs)
    record = _stored(task, identity)
    if record is None:
        record = None if will_hold_users_text(identity, inputs) else _usable(task, shared.find_step(key_of(identity)))
        if record is None or (download and not shared.download(record, _mode(identity, inputs))):
            return None
    _set_modes(record, inputs)
    # The same files may have been downloaded from another address, which is nothing to this model.
    return StepResult(_manifest(structs.replace(record, params=task.params), inputs), ran=False)


def find_stored(task: Task, inputs: Inputs) -> StoredStep | None:
    """Returns a step's record if the store has it. It asks no shared cache."""
    return _stored(task, _identity(task, inputs))


def _stored(task: Task, identity: Identity) -> StoredStep | None:
    find = store.find_download if identity.step == FETCH_STEP else store.find_step
    return _usable(task, find(key_of(identity)))


def _usable(task: Task, record: StoredStep | None) -> StoredStep | None:
    return None if record and task.isolation_required and record.isolation == NO_ISOLATION else record


def _mode(step: Identity, inputs: Inputs) -> int:
    return store.OWNER if will_hold_users_text(step, inputs) else mode_of_weights(inputs)


def _set_modes(record: StoredStep, inputs: Inputs) -> None:
    """Also of the blobs that the store had already, from files with other modes."""
    mode, holds_text = _mode(record, inputs), will_hold_users_text(record, inputs)
    for digest in record.blobs:
        store.set_mode(digest, mode, may_narrow=holds_text)


def _identity(task: Task, inputs: Inputs) -> Identity:
    require_own_roles(inputs)
    return Identity(
        step=task.program.step,
        params=task.params,
        code=for_own_model(task.program, inputs).digest,
        recipe=recipe_digest(task.image),
        inputs={role: manifest.digest for role, manifest in sorted(inputs.items())},
    )


def _manifest(record: StoredStep, inputs: Inputs) -> Manifest:
    sources, steps = joint_history(inputs.values())
    stand_ins, outside = dict(record.stand_ins), {}
    for name, place in record.borrowed.items():
        lender, file = input_at(place, inputs)
        stand_ins[name] = lender.present[file]
        if file in lender.outside:
            outside[name] = lender.outside[file]
    history = [*steps, record]
    return Manifest(record.outputs, outside, sources, history, unwritten=record.unwritten, stand_ins=stand_ins)


@contextmanager
def _alone_with(key: str, console: Console) -> Iterator[None]:
    waiting = f"{console.label}: waiting for another run of the same step"
    with ExitStack() as held:
        # A cache that can't be written still serves what it has, and nobody can run a step into it.
        with suppress(OSError):
            held.enter_context(mutex(cache_folder() / "locks" / key, waiting=waiting))
        yield


def _run(task: Task, inputs: Inputs, identity: Identity, console: Console, *, afresh: bool) -> StoredStep:
    image, key = ensure_image(task.image, console.threads), key_of(identity)
    started, cpu_before, seen = time.monotonic(), _cpu_seconds(), _outside_states(inputs)
    # The run has them promised too, but a cluster's job can outlive its run.
    promise_inputs([digest for given in inputs.values() for digest in given.present.values()])
    _require_unchanged(inputs, seen)
    files = {f"{role}/{name}": given.path(name) for role, given in inputs.items() for name in given.present}
    # A download or a calibration finds what an earlier try left there, and goes on from it.
    resumes = task.network or task.program.resumes
    output = cache_folder() / ("downloads" if task.network else "tmp") / key
    if not resumes or (afresh and not task.network):
        shutil.rmtree(output, ignore_errors=True)
    require_space(cache_folder(), task.least_space - size_of(output))
    mode = _mode(identity, inputs)
    is_private = mode != store.EVERYONE or any(map(holds_users_text, inputs.values()))
    output.mkdir(PRIVATE_FOLDER if is_private else 0o777, parents=True, exist_ok=True)
    staged = replace(task, program=for_own_model(task.program, inputs), private=is_private)
    stored = None
    try:
        try:
            outcome = execute(staged, image, files, output, console)
            copy_linked_files(outcome, inputs, output)
        finally:
            # Also after a failure, which it would explain.
            _require_unchanged(inputs, seen)
        stored = store_outputs(outcome, inputs, output, mode, console.threads)
    finally:
        if stored is not None or not resumes:
            shutil.rmtree(output, ignore_errors=True)
    return StoredStep(
        **structs.asdict(identity),
        format_version=1,
        key=key,
        image=image.description(),
        isolation=outcome.isolation,
        **vars(stored),
        seconds=round(time.monotonic() - started, 2),
        threads=console.threads,
        cpu_seconds=round(_cpu_seconds() - cpu_before, 2),
        peak_memory_bytes=outcome.peak_memory_bytes,
        notes=outcome.notes,
        run=ledger.run_name(),
    )


def _cpu_seconds() -> float:
    spent = os.times()
    return spent.user + spent.system + spent.children_user + spent.children_system


def _outside_states(inputs: Inputs) -> dict[Path, tuple[int, int]]:
    """These show even an edit that was undone. A linked file's ctime is left out, since each link changes it."""
    paths = filter(Path.exists, (Path(path) for manifest in inputs.values() for path in manifest.outside.values()))
    statuses = {path: path.stat() for path in paths}
    return {path: (each.st_mtime_ns, each.st_ctime_ns if each.st_nlink == 1 else 0) for path, each in statuses.items()}


def _require_unchanged(inputs: Inputs, seen: Mapping[Path, tuple[int, int]]) -> None:
    touched = [path for path, state in _outside_states(inputs).items() if state != seen.get(path)]
    changed = touched or [manifest.path(name) for manifest in inputs.values() for name in manifest.changed_files()]
    if changed:
        raise UserError(f"{changed[0]} changed during the run, so nothing was kept. Run again.")

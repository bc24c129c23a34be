"""Runs one module in an image, where it sees its code, its inputs, an output folder and nothing else."""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.outputs import state_of
from weightsmith.base.step import DIGESTS_FILE, FAILURE_FILE, JOB_FILE, MEMORY_FILE, NOTES_FILE, PROGRESS_MARK, Failure
from weightsmith.host.files import files_below, load_record, scratch_folder
from weightsmith.host.gpu.launching import launch
from weightsmith.host.gpu.machine import Gpu
from weightsmith.host.images.images import Image, ensure_image
from weightsmith.host.images.rootfs import PREFIX
from weightsmith.host.locations import cache_folder
from weightsmith.host.network import network_environment, secrets_in, trusted_certificates
from weightsmith.host.programs import guarded
from weightsmith.host.steps.apptainer import PYTHON, Apptainer, Mount, probe
from weightsmith.host.steps.failures import LAST_LINES, step_error
from weightsmith.host.steps.program import ENTRY_MODULE, stage_program, step_variables
from weightsmith.host.terminal.progress import Reporter
from weightsmith.records.images import ImageName
from weightsmith.records.notes import StepNotes
from weightsmith.records.orders import Program, StepOrder
from weightsmith.records.steps import NO_ISOLATION

START_STEP = ("-s", "-m", ENTRY_MODULE)
# A vendor's image would be a poor judge of whether containers work at all.
PROBING_IMAGE = "convert"


@dataclass(frozen=True)
class Task:
    program: Program
    image: ImageName
    params: Json = field(default_factory=dict)
    network: bool = False
    isolation_required: bool = False
    unkeyed_files: Mapping[str, Path] = field(default_factory=dict)
    """Inputs that only save time: files whose digests the step checks, and a builder's timing cache."""
    gpu: Gpu | None = None
    least_space: int = 0
    """The bytes that this step and those after it will put into the cache."""
    listens: bool = False
    """A server shares the host's network, but unlike a download it gets no proxy and no token."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Environment variables whose values must reach no file, command line or log."""
    private: bool = False
    """Other users may not read some of its inputs, and so not its scratch files either."""


def ordered_task(order: StepOrder, image: ImageName) -> Task:
    """Returns the task of an order, with no network and no GPU."""
    return Task(order.program, image, order.params, isolation_required=order.isolation_required)


@dataclass(frozen=True)
class Console:
    label: str
    log: TextIO
    threads: int

    def say(self, text: str) -> None:
        """Writes a line to the terminal, under the job's label, and to its log."""
        print(f"{self.label}: {text}", file=sys.stderr, flush=True)
        print(text, file=self.log, flush=True)


@dataclass(frozen=True)
class Outcome:
    isolation: str
    peak_memory_bytes: int
    notes: StepNotes
    digests: dict[str, str]
    """Of the output files that the step has hashed as it wrote them."""
    linked: dict[str, str] = field(default_factory=dict)
    unwritten: Json = field(default_factory=dict)
    """As in base/outputs.py, by their names in the output."""


@dataclass(frozen=True)
class Running:
    isolation: str
    folder: Path
    finish: Callable[[], None]
    """Logs its output until it ends, and raises its error if it fails."""


def execute(task: Task, image: Image, files: Mapping[str, Path], output: Path, console: Console) -> Outcome:
    """Runs a task to its end. `files` appear below in/, and what it writes to out/ lands in `output`."""
    with started(task, image, files, output, console) as running:
        running.finish()
        notes = load_record(running.folder / NOTES_FILE, StepNotes) or StepNotes()
        peak, declared = int((running.folder / MEMORY_FILE).read_text()), read_json(running.folder / DIGESTS_FILE)
        written, linked, unwritten = (_below_out(declared[kind]) for kind in ("written", "linked", "unwritten"))
        return Outcome(running.isolation, peak, notes, _still_true(written, output), linked, unwritten)


@contextmanager
def started(task: Task, image: Image, files: Mapping[str, Path], output: Path, console: Console) -> Iterator[Running]:
    """Starts a task, and ends all its processes when the block ends."""
    probing = image if image.is_ours else ensure_image(PROBING_IMAGE, console.threads)
    apptainer = probe(probing, folders_first=image.prefers_folder).apptainer
    if apptainer is None:
        _allow_no_container(task, image, console)
    with scratch_folder(cache_folder() / "tmp", private=task.private) as scratch:
        folder = scratch / "job"
        settings = _stage(task, folder, console.threads) | dict(task.secrets)
        mounts = [Mount(path.resolve(), f"/job/in/{name}") for name, path in {**files, **task.unkeyed_files}.items()]
        mounts.append(Mount(output, "/job/out", writable=True))
        if apptainer:
            command, environment = _in_container(apptainer, image, task, folder, mounts, settings)
        else:
            command, environment = _on_host(image, folder, mounts, settings)
        secrets = [*secrets_in(settings), *task.secrets.values()]

        def finish() -> None:
            status, last_lines = _watch(process, secrets, console)
            if status:
                if failure := load_record(folder / FAILURE_FILE, Failure):
                    failure = replace(failure, message=_with_own_names(_redact(failure.message, secrets), files))
                raise step_error(status, failure, last_lines, output, console.log.name)

        with guarded(command, environment, folder) as process:
            yield Running(apptainer.mode.name if apptainer else NO_ISOLATION, folder, finish)


def _below_out(by_path: Json) -> Json:
    return {path.removeprefix("out/"): value for path, value in by_path.items() if path.startswith("out/")}


def _still_true(written: Json, output: Path) -> dict[str, str]:
    """A step may have changed or moved a file since it closed it."""
    return {
        name: claim["sha256"]
        for name, path in files_below(output).items()
        if (claim := written.get(name)) and claim["state"] == state_of(path)
    }


def _allow_no_container(task: Task, image: Image, console: Console) -> None:
    if task.isolation_required or not image.is_ours:
        need = "the config has `isolation: required`" if image.is_ours else "a vendor's image needs one"
        raise UserError(
            f"No container can start on this machine, and {need}. `weightsmith doctor` says why and tries again."
        )
    console.say("warning: running without a container, since none can start; see `weightsmith doctor`")


def _stage(task: Task, folder: Path, threads: int) -> dict[str, str]:
    """Fills the job's folder, and returns the step's environment."""
    stage_program(task.program, folder)
    for name in ("in", "tmp"):
        (folder / name).mkdir()
    description = {"module": task.program.module, "params": task.params, "threads": threads}
    (folder / JOB_FILE).write_text(json.dumps(description))
    settings = step_variables(threads, task.program.module)
    if task.gpu and task.gpu.selector:
        settings["CUDA_VISIBLE_DEVICES"] = task.gpu.selector
    if not task.network:
        return settings | {"HF_HUB_OFFLINE": "1"}
    (folder / "certificates.pem").write_text(trusted_certificates())
    return settings | network_environment() | {"SSL_CERT_FILE": "certificates.pem"}


def _in_container(
    apptainer: Apptainer,
    image: Image,
    task: Task,
    folder: Path,
    mounts: list[Mount],
    settings: dict[str, str],
) -> tuple[list[str], dict[str, str]]:
    for mount in mounts:
        point = _mount_point(folder, mount)
        if mount.source.is_dir():
            point.mkdir()
        else:
            point.touch()
    scratch = [Mount(folder / "tmp", point, writable=True) for point in ("/job/tmp", "/tmp")]
    hosts = [Mount(Path("/etc/hosts"), "/etc/hosts")] if task.network and Path("/etc/hosts").exists() else []
    mounts, start = [Mount(folder, "/job"), *scratch, *hosts, *mounts], [PYTHON, *START_STEP]
    if image.is_ours:
        # A wheel with a search path of its own would not find the image's libstdc++.
        settings = settings | {"LD_LIBRARY_PATH": f"/{PREFIX}/lib"}
    if task.gpu or not image.is_ours:
        driver, start = launch(image, task.gpu, folder)
        mounts, settings = [*mounts, *driver], {name: value for name, value in settings.items() if name != "PYTHONPATH"}
    command = apptainer.command(image, mounts, network=task.network or task.listens, gpu=bool(task.gpu))
    return [*command, *start], apptainer.environment(settings)


def _on_host(
    image: Image, folder: Path, mounts: list[Mount], settings: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    for mount in mounts:
        _mount_point(folder, mount).symlink_to(mount.source)
    programs, scratch = image.unpacked() / PREFIX / "bin", str(folder / "tmp")
    # Otherwise a wheel would load the host's libstdc++, which can be too old for PyTorch.
    paths = {"PATH": str(programs), "LD_LIBRARY_PATH": str(programs.with_name("lib"))}
    return [str(programs / "python"), *START_STEP], settings | paths | {"HOME": scratch, "TMPDIR": scratch}


def _mount_point(folder: Path, mount: Mount) -> Path:
    point = folder / mount.destination.removeprefix("/job/")
    point.parent.mkdir(parents=True, exist_ok=True)
    return point


def _watch(process: "subprocess.Popen[str]", secrets: list[str], console: Console) -> tuple[int, list[str]]:
    """Returns the exit status and the last lines."""
    last_lines, reporter = deque[str](maxlen=LAST_LINES), Reporter(console.label)
    for line in process.stdout or ():
        text = _redact(line.rstrip("\n"), secrets)
        if text.startswith(PROGRESS_MARK):
            reporter.report(text.removeprefix(PROGRESS_MARK))
            print(text.removeprefix(PROGRESS_MARK), file=console.log, flush=True)
        else:
            # In one write, since a server's log shares the terminal with another thread's lines.
            print(f"{text}\n", end="", file=console.log, flush=True)
            if text.strip():
                last_lines.append(text.strip())
    return process.wait(), list(last_lines)


def _redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text


def _with_own_names(message: str, files: Mapping[str, Path]) -> str:
    """A step may see a user's file under a fixed name, which would mean nothing to the user."""
    for name, path in files.items():
        if not path.is_relative_to(cache_folder()):
            message = message.replace(name.rpartition("/")[2], path.name)
    return message

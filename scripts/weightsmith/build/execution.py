"""Runs one module in an image, where it sees its code, its inputs, an output folder and nothing else."""

import json
import shutil
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from weightsmith.build.apptainer import PYTHON, Apptainer, Mount, probe
from weightsmith.build.code import ENTRY_MODULE, code_files
from weightsmith.build.files import files_below, load_record, scratch_folder
from weightsmith.build.images import Image, ensure_image
from weightsmith.build.launching import launch
from weightsmith.build.locations import cache_folder
from weightsmith.build.machine import Gpu
from weightsmith.build.network import network_environment, secrets_in, trusted_certificates
from weightsmith.build.programs import guarded
from weightsmith.build.rootfs import PREFIX
from weightsmith.build.space import LEAST_FREE_BYTES, full_disk, tells_of_full_disk
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.outputs import state_of
from weightsmith.step import DIGESTS_FILE, ERROR_FILE, JOB_FILE, MEMORY_FILE, NOTES_FILE, PROGRESS_MARK

NO_ISOLATION = "none"
START_STEP = ("-s", "-m", ENTRY_MODULE)
# A vendor's image would be a poor judge of whether containers work at all.
PROBING_IMAGE = "convert"
THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


class OutOfMemory(UserError):
    pass


@dataclass(frozen=True)
class Task:
    module: str
    params: Json = field(default_factory=dict)
    network: bool = False
    isolation_required: bool = False
    unkeyed_files: Mapping[str, Path] = field(default_factory=dict)
    """Inputs that only save time: files whose digests the step checks, and a builder's timing cache."""
    gpu: Gpu | None = None
    least_space: int = 0
    """The bytes that this step and those after it will put into the cache."""


@dataclass(frozen=True)
class Console:
    label: str
    log: TextIO
    threads: int

    def say(self, text: str) -> None:
        print(f"{self.label}: {text}", file=sys.stderr, flush=True)
        print(text, file=self.log, flush=True)


@dataclass(frozen=True)
class Outcome:
    isolation: str
    peak_memory_bytes: int
    notes: Json
    digests: dict[str, str]
    """Of the output files that the step has hashed as it wrote them."""


def execute(task: Task, image: Image, files: Mapping[str, Path], output: Path, console: Console) -> Outcome:
    """`files` appear below in/ by their names, and what the module writes to out/ lands in `output`."""
    apptainer = probe(image if image.is_ours else ensure_image(PROBING_IMAGE, console.threads)).apptainer
    if apptainer is None:
        _allow_no_container(task, image, console)
    with scratch_folder(cache_folder() / "tmp") as scratch:
        folder = scratch / "job"
        settings = _stage(task, folder, console.threads)
        mounts = [Mount(path.resolve(), f"/job/in/{name}") for name, path in {**files, **task.unkeyed_files}.items()]
        mounts.append(Mount(output, "/job/out", writable=True))
        if apptainer:
            command, environment = _in_container(apptainer, image, task, folder, mounts, settings)
        else:
            command, environment = _on_host(image, folder, mounts, settings)
        secrets = secrets_in(settings)
        status, last_line = _watch(command, environment, folder, secrets, console)
        # By then a step may be unable even to say so.
        if status and (tells_of_full_disk(last_line) or shutil.disk_usage(output).free < LEAST_FREE_BYTES):
            raise full_disk(cache_folder())
        if (folder / ERROR_FILE).exists():
            message = _redact((folder / ERROR_FILE).read_text(encoding="utf-8"), secrets)
            raise UserError(_with_own_names(message, files))
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            raise OutOfMemory(
                f"The step was killed, most likely for lack of memory. Its output is in {console.log.name}."
            )
        if status:
            raise UserError(
                f"The step ended with status {status}. Its output is in {console.log.name}, and ends: {last_line:.400}"
            )
        notes = load_record(folder / NOTES_FILE) or {}
        digests = _still_true(load_record(folder / DIGESTS_FILE) or {}, output)
        memory = int((folder / MEMORY_FILE).read_text())
    return Outcome(apptainer.mode.name if apptainer else NO_ISOLATION, memory, notes, digests)


def _still_true(written: Json, output: Path) -> dict[str, str]:
    """A step may have changed or moved a file since it closed it."""
    return {
        name: claim["sha256"]
        for name, path in files_below(output).items()
        if (claim := written.get(f"out/{name}")) and claim["state"] == state_of(path)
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
    for name, path in code_files(task.module).items():
        (folder / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / "code" / name)
    for name in ("in", "tmp"):
        (folder / name).mkdir()
    (folder / JOB_FILE).write_text(json.dumps({"module": task.module, "params": task.params, "threads": threads}))
    settings = {
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "USER": "weightsmith",
        "PYTHONPATH": "code",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "HF_HOME": "tmp/huggingface",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        # OpenMP's idle threads would spin for 200 ms, at the cost of every other job on the machine.
        "KMP_BLOCKTIME": "200us",
        # Otherwise each block's buffers go back to the kernel, and come again as fresh pages.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
        # So that the threads' blocks fit into what reading the tokenizer has freed.
        "MALLOC_ARENA_MAX": "1",
        # PyTorch's large tensors in huge pages, which halves the time of streaming a model through it.
        "THP_MEM_ALLOC_ENABLE": "1",
        **dict.fromkeys(THREAD_SETTINGS, str(threads)),
    }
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
    command = apptainer.command(image, mounts, network=task.network, gpu=bool(task.gpu))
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


def _watch(
    command: list[str], environment: dict[str, str], folder: Path, secrets: list[str], console: Console
) -> tuple[int, str]:
    last_line = ""
    with guarded(command, environment, folder) as process:
        for line in process.stdout or ():
            text = _redact(line.rstrip("\n"), secrets)
            if text.startswith(PROGRESS_MARK):
                console.say(text.removeprefix(PROGRESS_MARK))
            else:
                print(text, file=console.log, flush=True)
                last_line = text.strip() or last_line
        return process.wait(), last_line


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

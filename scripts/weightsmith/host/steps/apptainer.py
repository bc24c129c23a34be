"""Finds Apptainer, learns how it can run on this machine, and spells its command line."""

import csv
import io
import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct

from weightsmith.host.files import load_record, mutex, save_record, scratch_folder
from weightsmith.host.images.images import Image
from weightsmith.host.images.rootfs import PREFIX
from weightsmith.host.images.tools import apptainer_program, tools_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.programs import guarded
from weightsmith.host.store.digests import fingerprint, value_digest

PYTHON = f"/{PREFIX}/bin/python"
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Mode:
    name: str
    flags: tuple[str, ...] = ()
    unpacked: bool = False


MODES = (
    Mode("plain"),
    Mode("rootless", ("--userns",)),
    Mode("sandbox", unpacked=True),
    Mode("rootless sandbox", ("--userns",), unpacked=True),
)


@dataclass(frozen=True)
class Mount:
    source: Path
    destination: str
    writable: bool = False

    def flag(self) -> str:
        """Spells the mount for Apptainer, which reads it as CSV, so that a path may hold a comma."""
        # --mount is read as CSV, so unlike --bind it takes paths with commas and colons.
        fields = ["type=bind", f"source={self.source}", f"destination={self.destination}"]
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(fields if self.writable else [*fields, "ro"])
        return f"--mount={line.getvalue()}"


@dataclass(frozen=True)
class Apptainer:
    program: Path
    mode: Mode

    def command(self, image: Image, mounts: Sequence[Mount], *, network: bool, gpu: bool = False) -> list[str]:
        """Returns the command line up to the program to run, which starts in /job."""
        return [
            *(
                str(self.program),
                "--quiet",
                "--nocolor",
                "exec",
                *self.mode.flags,
                "--containall",
                "--no-eval",
            ),
            *("--no-mount=bind-paths,cwd,home,hostfs,tmp", "--pwd=/job"),
            *([] if network else ["--net", "--network=none"]),
            *(["--nv"] if gpu else []),
            *(mount.flag() for mount in mounts),
            str(image.unpacked() if self.mode.unpacked else image.file),
        ]

    def environment(self, inside: Mapping[str, str]) -> dict[str, str]:
        """Leaves out the host's variables: APPTAINER_BIND and its like would open the container."""
        return {
            "PATH": f"{self.program.parent}:{os.environ.get('PATH', os.defpath)}",
            **{name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ},
            **{f"APPTAINERENV_{name}": value for name, value in inside.items()},
        }


@dataclass(frozen=True)
class Probe:
    apptainer: Apptainer | None
    failures: dict[str, str]


class ProbeRecord(Struct):
    format_version: Literal[1]
    mode: str | None
    failures: dict[str, str]


def probe(image: Image, *, folders_first: bool, again: bool = False) -> Probe:
    """Finds the first way in which a container starts, and remembers it for this host, user and Apptainer."""
    program = apptainer_program()
    modes = sorted(MODES, key=lambda mode: mode.unpacked != folders_first)
    identity = value_digest([socket.gethostname(), os.getuid(), str(program), fingerprint(program)[:2]])
    of_files, of_folders = (tools_folder() / "probes" / f"{identity[:16]}-{kind}.json" for kind in ("sif", "folder"))
    path = of_folders if folders_first else of_files
    with mutex(of_files.with_suffix(".lock")):
        for stale in (of_files, of_folders) if again else ():
            stale.unlink(missing_ok=True)
        record = load_record(path, ProbeRecord)
        if record is None:
            record = ProbeRecord(format_version=1, mode=None, failures={})
            for mode in modes:
                if not (failure := _try_mode(Apptainer(program, mode), image)):
                    record.mode = mode.name
                    break
                record.failures[mode.name] = failure
            save_record(path, record)
    working = next((Apptainer(program, mode) for mode in MODES if mode.name == record.mode), None)
    return Probe(working, record.failures)


def _try_mode(apptainer: Apptainer, image: Image) -> str | None:
    with scratch_folder(cache_folder() / "tmp") as folder:
        command = apptainer.command(image, [Mount(folder, "/job")], network=False)
        # Where it can't mount a SIF, Apptainer unpacks it for every start and says so at this level.
        command.remove("--quiet")
        command += [PYTHON, "-c", "import os; print(os.environ['STATE'])"]
        try:
            with guarded(command, apptainer.environment({"STATE": "started"}), folder) as process:
                output = process.communicate(timeout=PROBE_SECONDS)[0]
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    if "temporary sandbox" in output:
        return "a SIF file can't be mounted"
    lines = re.sub(r"\x1b\[[\d;]*m", "", output).strip().splitlines()
    if process.returncode == 0 and "started" in lines:
        return None
    return (lines or [f"exit status {process.returncode}"])[-1]

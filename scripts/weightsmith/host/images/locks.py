"""Reads the locks in envs/: names, versions, builds and digests, and no address."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.host.locations import WORKFLOW

ENVS = WORKFLOW / "envs"
LOCK_VERSION = 1
# The tools run on the host's C library, and so does an environment where no container works.
OLDEST_HOST_GLIBC = "2.28"
# For wheels that hold a program, and fit any Python.
PYTHON_OF_TOOLS = "3.12"


@dataclass(frozen=True)
class Platform:
    conda: str
    machine: str
    sif_code: bytes

    def wheel_tag(self, glibc: str) -> str:
        """Returns uv's `--python-platform` for wheels that need at most this glibc."""
        return f"{self.machine}-manylinux_{glibc.replace('.', '_')}"


PLATFORMS = {
    "x86_64": Platform("linux-64", "x86_64", b"02"),
    "aarch64": Platform("linux-aarch64", "aarch64", b"04"),
}
# What a cross-compiler's `board_wheels` are for: a Jetson with JetPack 6 or later.
BOARD, BOARD_GLIBC = PLATFORMS["aarch64"], "2.35"


def this_platform() -> Platform:
    """Returns the platform of this machine, and refuses one on which the images can't run."""
    if platform.system() != "Linux" or platform.machine() not in PLATFORMS:
        raise UserError(
            f"This is {platform.system()} on {platform.machine()}, and the images need Linux on "
            f"{' or '.join(PLATFORMS)}. Use a Linux virtual machine."
        )
    return PLATFORMS[platform.machine()]


def conda_channel() -> str:
    """Returns conda-forge, or the mirror of it that WEIGHTSMITH_CONDA_CHANNEL names."""
    return os.environ.get("WEIGHTSMITH_CONDA_CHANNEL") or "conda-forge"


def environment_of(image: str) -> str:
    """Returns the environment in envs/ that an image has. `llamacpp-server` has that of `llamacpp`."""
    return image.partition("-")[0]


def lock_path(name: str, target: Platform | None = None) -> Path:
    """Returns where the lock of an environment or an image is or would be, by default for this platform."""
    return ENVS / f"{environment_of(name)}.{(target or this_platform()).conda}.lock.json"


def read_lock(name: str, target: Platform | None = None) -> Json:
    """Returns the locked packages of an environment or an image, or says how to make the lock."""
    path = lock_path(name, target)
    if not path.is_file():
        raise UserError(f"{path}: no lock for this platform. Make it with `weightsmith lock {environment_of(name)}`.")
    return read_json(path)

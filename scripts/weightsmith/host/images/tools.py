"""Host programs that are installed from a lock into the cache when they are first needed."""

import shutil
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.locks import PLATFORMS, Platform, lock_path, read_lock
from weightsmith.host.images.packages import install_conda
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import value_digest

# For platforms that have no lock of these tools.
INSTALL_COMMANDS = {
    "apptainer": "sudo add-apt-repository -y ppa:apptainer/ppa && sudo apt install -y apptainer",
    "squashfs": "sudo apt install -y squashfs-tools",
}


def tools_folder() -> Path:
    """Returns the cache's folder of host programs, with any link to it resolved."""
    return (cache_folder() / "tools").resolve()


def tool_prefix(environment: str, platform: Platform | None = None) -> Path:
    """Returns the folder into which this lock of a tool is installed."""
    # The place is part of the name because it is written into the programs: a moved cache installs anew.
    identity = value_digest([read_lock(environment, platform), str(tools_folder())])
    return tools_folder() / f"{environment}-{identity[:12]}"


def current_tool_prefixes() -> list[Path]:
    """Returns the folders of this release's tools on all platforms, which `cache gc` keeps."""
    pairs = ((name, platform) for name in INSTALL_COMMANDS for platform in PLATFORMS.values())
    return [tool_prefix(*pair) for pair in pairs if lock_path(*pair).exists()]


def apptainer_program() -> Path:
    """Returns the system's Apptainer, or else the locked one, which is installed on first use."""
    system = shutil.which("apptainer")
    return Path(system) if system else locked_program("apptainer", "apptainer")


def locked_program(environment: str, program: str) -> Path:
    """Returns a program of a lock, installing that once. A platform without the lock uses the system's."""
    if not lock_path(environment).exists():
        if system := shutil.which(program):
            return Path(system)
        raise UserError(
            f"{program} is missing. On Ubuntu and JetPack, install it with: {INSTALL_COMMANDS[environment]}"
        )
    prefix = tool_prefix(environment)
    if not prefix.is_dir():
        with mutex(tools_folder() / f"{environment}.lock"), scratch_folder(tools_folder()) as draft:
            if not prefix.is_dir():
                install_conda(read_lock(environment)["conda"], draft / "env", prefix)
                (draft / "env").rename(prefix)
    return prefix / "bin" / program

"""Installs exactly what a lock names, checked against its digests."""

import atexit
import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.locks import Platform, conda_channel, this_platform
from weightsmith.host.locations import cache_folder
from weightsmith.host.programs import run_program

PACKAGES = "packages"
# The folders in it that are dropped once no image is being built. llama.cpp's source and its build stay.
DOWNLOADED_PACKAGES = ("conda", "wheels")
PACKAGES_LOCK = "in-use.lock"


def packages_folder() -> Path:
    """Returns where downloaded packages and llama.cpp's build are kept. All of it stays while this process lives."""
    return _held(cache_folder() / PACKAGES)


@cache
def _held(folder: Path) -> Path:
    held = ExitStack()
    atexit.register(held.close)
    # Whatever then can't be written says so itself.
    with suppress(OSError):
        held.enter_context(mutex(folder / PACKAGES_LOCK, shared=True))
    return folder


def install_conda(entries: list[Json], prefix: Path, final_prefix: Path) -> None:
    """Lays the packages out in `prefix`, to be run from `final_prefix`."""
    # Imported here because most runs install nothing.
    import asyncio

    import rattler
    from rattler.exceptions import InstallerError

    channel = rattler.Channel(conda_channel()).base_url.rstrip("/")
    records = [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                name=entry["name"],
                version=entry["version"],
                build=rattler.BuildString(entry["build"]),
                build_number=entry["build_number"],
                subdir=entry["subdir"],
                noarch=entry.get("noarch"),
                python_site_packages_path=entry.get("python_site_packages_path"),
                size=entry["size"],
                sha256=bytes.fromhex(entry["sha256"]),
            ),
            file_name=entry["fn"],
            url=f"{channel}/{entry['subdir']}/{entry['fn']}",
            channel=channel,
        )
        for entry in entries
    ]
    installation = rattler.install(
        records,
        prefix,
        cache_dir=packages_folder() / "conda",
        platform=rattler.Subdir(this_platform().conda),
        alternative_target_prefix=final_prefix,
        execute_link_scripts=False,
        show_progress=False,
        client=rattler.Client.default_client(),
    )
    try:
        asyncio.run(installation)
    except InstallerError as error:
        raise UserError(
            f"The locked conda packages can't be installed: {error}\n"
            "Check the network, or name a mirror of conda-forge in WEIGHTSMITH_CONDA_CHANNEL."
        ) from None


def install_wheels(
    entries: list[Json], site_packages: Path, python_version: str, glibc: str, platform: Platform | None = None
) -> None:
    """Installs exactly the locked wheels, checked against their digests, for another Python than this one."""
    lines = [
        f"{entry['name']}=={entry['version']}" + "".join(f" --hash=sha256:{item}" for item in entry["sha256"])
        for entry in entries
    ]
    with scratch_folder(cache_folder() / "tmp") as folder:
        (folder / "locked.txt").write_text("\n".join(lines))
        run_uv_pip(
            [
                *("install", "--requirements", folder / "locked.txt"),
                *("--target", site_packages, "--cache-dir", packages_folder() / "wheels"),
                *("--require-hashes", "--no-deps", "--only-binary=:all:", "--link-mode=copy"),
                *("--no-compile-bytecode", "--no-installer-metadata"),
                f"--python-version={python_version}",
                f"--python-platform={(platform or this_platform()).wheel_tag(glibc)}",
            ],
            "The locked wheels can't be installed. Check the network, or name a mirror in UV_DEFAULT_INDEX.",
        )


def run_uv_pip(arguments: list[str | Path], failure: str) -> str:
    """Runs `uv pip` with this Python. It would otherwise download one, and report a failure of that first."""
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", *arguments, "--python", sys.executable]
    # Behind a proxy that signs its own certificates, only the system's store knows them.
    return run_program(command, failure, env={"UV_SYSTEM_CERTS": "1", **os.environ, "UV_PYTHON_DOWNLOADS": "never"})

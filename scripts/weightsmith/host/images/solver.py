"""Turns an environment's requirements into its lock."""

import asyncio
import json
import tomllib
from pathlib import Path

import rattler
import yaml
from rattler.exceptions import GatewayError, SolverError

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.locks import (
    BOARD,
    BOARD_GLIBC,
    ENVS,
    LOCK_VERSION,
    OLDEST_HOST_GLIBC,
    PYTHON_OF_TOOLS,
    Platform,
    conda_channel,
    environment_of,
    lock_path,
    this_platform,
)
from weightsmith.host.images.packages import run_uv_pip
from weightsmith.host.images.recipes import IMAGE_GLIBC, image_names
from weightsmith.host.locations import cache_folder

WHEEL_NAMES = {"pytorch": "torch"}


def environment_names() -> list[str]:
    """Returns the environments in envs/: those of images, and those of the host's tools."""
    return sorted(path.stem for path in ENVS.glob("*.yaml"))


def renew_lock(name: str, target: Platform | None = None) -> Path:
    """Solves an environment for its newest packages, and returns the lock. A failure leaves the old one."""
    environment, target = environment_of(name), target or this_platform()
    requirements = yaml.safe_load((ENVS / f"{environment}.yaml").read_text())
    try:
        text = solve(requirements, target, is_image=environment in image_names())
    except UserError as error:
        raise UserError(
            f"envs/{environment}.yaml can't be solved for {target.conda}; no lock changed. {error}"
        ) from None
    lock_path(environment, target).write_text(text)
    return lock_path(environment, target)


def solve(requirements: Json, target: Platform, *, is_image: bool) -> str:
    """Returns the text of a lock. A platform's own block replaces `conda`, and adds to `wheels`."""
    own = requirements.get(target.conda, {})
    specs = list(own.get("conda", requirements["conda"]))
    if is_image:
        specs.append(f"sysroot_{target.conda} {requirements.get('glibc', IMAGE_GLIBC)}.*")
    records = [
        each for each in _solve_conda(specs, target) if each.name.normalized not in requirements.get("without", ())
    ]
    records.sort(key=lambda record: record.name.normalized)
    wanted = [*requirements.get("wheels", ()), *own.get("wheels", ())]
    glibc = own.get("wheel_glibc", requirements.get("wheel_glibc"))
    tag = target.wheel_tag(glibc or OLDEST_HOST_GLIBC)
    wheels = _solve_wheels(wanted, requirements.get("without", []), records, tag) if wanted else []
    packages = {"conda": [_conda_entry(record) for record in records], "wheels": wheels}
    if for_board := requirements.get("board_wheels"):
        packages["board_wheels"] = _solve_wheels(for_board, [], [], BOARD.wheel_tag(BOARD_GLIBC))
    # One package a line, so that a renewal reads well as a diff.
    sections = [
        f'  "{name}": [' + ",".join(f"\n    {json.dumps(entry)}" for entry in entries) + "\n  ]"
        for name, entries in packages.items()
    ]
    opening = [f'  "format_version": {LOCK_VERSION}', *([f'  "wheel_glibc": "{glibc}"'] if glibc else [])]
    return "{\n" + ",\n".join([*opening, *sections]) + "\n}\n"


def _solve_conda(specs: list[str], target: Platform) -> list[rattler.RepoDataRecord]:
    system = {"__glibc": OLDEST_HOST_GLIBC, "__linux": "4.18", "__unix": "0"}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]
    platforms = [rattler.Subdir(target.conda), rattler.Subdir("noarch")]
    try:
        return asyncio.run(rattler.solve([conda_channel()], specs, platforms=platforms, virtual_packages=virtual))
    except (GatewayError, SolverError) as error:
        raise UserError(str(error).strip()) from None


def _conda_entry(record: rattler.RepoDataRecord) -> Json:
    fields = json.loads(record.to_json())
    kept = ("name", "version", "build", "build_number", "subdir", "noarch", "python_site_packages_path")
    return {key: fields[key] for key in (*kept, "fn", "size", "sha256") if key in fields}


def _solve_wheels(wanted: list[str], without: list[str], records: list[rattler.RepoDataRecord], tag: str) -> list[Json]:
    """Locks the wheels, less those in `without` and those whose package conda already brings."""
    versions = {record.name.normalized: str(record.version) for record in records}
    from_conda = [
        WHEEL_NAMES.get(record.name.normalized, record.name.normalized)
        for record in records
        if any(dependency.split()[0] == "python" for dependency in record.depends)
    ]
    with scratch_folder(cache_folder() / "tmp") as folder:
        (folder / "wanted.txt").write_text("\n".join(wanted))
        (folder / "excluded.txt").write_text("\n".join([*from_conda, *without]))
        solution = run_uv_pip(
            [
                *("compile", folder / "wanted.txt", "--format=pylock.toml"),
                *("--excludes", folder / "excluded.txt", "--only-binary=:all:"),
                f"--python-version={versions.get('python', PYTHON_OF_TOOLS)}",
                f"--python-platform={tag}",
            ],
            "Its wheels have no solution.",
        )
    return [
        {
            "name": package["name"],
            "version": package["version"],
            "sha256": sorted(wheel["hashes"]["sha256"] for wheel in package["wheels"]),
        }
        for package in tomllib.loads(solution)["packages"]
    ]

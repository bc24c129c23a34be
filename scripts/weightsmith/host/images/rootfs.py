"""Lays out an image's root file system, with nothing in it that tells where or when that was done.

What this module does is part of every recipe, so a change of it rebuilds the images and reruns all steps.
"""

import re
import shutil
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from weightsmith.host.images.locks import OLDEST_HOST_GLIBC, this_platform
from weightsmith.host.images.packages import install_conda, install_wheels
from weightsmith.host.images.recipes import Recipe
from weightsmith.host.programs import run_program

PREFIX = "opt/env"
MOUNT_POINTS = ("dev", "etc", "job", "mnt", "proc", "sys", "tmp", "var/tmp")
MOUNTED_FILES = ("etc/group", "etc/hosts", "etc/passwd", "etc/resolv.conf")
# Fixed, because a module's bytecode can depend on what its process compiled before.
COMPILER_PROCESSES = 4
# PEP 552: a magic number and flags, and then either the source's time and size, or its hash.
BYTECODE_HEADER = struct.Struct("<4s3I")
UNCHECKED_HASH = 1
COMPILER = """
import compileall, py_compile, sys
sys.pycache_prefix = None
root, listing = sys.argv[1:]
for path in open(listing).read().splitlines():
    compileall.compile_file(path, quiet=2, force=True, stripdir=root, prependdir="/",
                            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""


def lay_out(recipe: Recipe, root: Path, threads: int) -> None:
    """Installs a recipe's packages and glibc under `root`, less what it drops, and compiles the bytecode."""
    prefix = root / PREFIX
    install_conda(recipe.lock["conda"], prefix, Path("/") / PREFIX)
    python = prefix / "bin/python"
    site_packages = next(prefix.glob("lib/python3*/site-packages")).resolve()
    version = site_packages.parent.name.removeprefix("python")
    install_wheels(recipe.lock["wheels"], site_packages, version, recipe.lock.get("wheel_glibc", OLDEST_HOST_GLIBC))
    _copy_glibc(prefix, root)
    if recipe.compiles:
        # Ninja runs each command through it.
        (root / "bin").mkdir()
        (root / "bin/sh").symlink_to(f"../{PREFIX}/bin/bash")
    else:
        shutil.rmtree(_toolchain(prefix))
    for pattern in recipe.drop:
        _remove(list(prefix.glob(pattern)))
    # uv writes the builder's path into scripts, and their digests into RECORD.
    _remove([site_packages / "bin", site_packages / ".lock", *site_packages.glob("*.dist-info/RECORD")])
    modules = _modules(prefix, recipe.uncompiled)
    adopted = _adopt_bytecode(modules, prefix, f"cpython-{version.replace('.', '')}")
    _compile_bytecode([module for module in modules if module not in adopted], python, root, threads)
    _add_mount_points(root)
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _toolchain(prefix: Path) -> Path:
    return prefix / f"{this_platform().machine}-conda-linux-gnu"


def _copy_glibc(prefix: Path, root: Path) -> None:
    (root / "lib64").mkdir()
    for library in (_toolchain(prefix) / "sysroot/lib64").glob("*.so.*"):
        shutil.copyfile(library, root / "lib64" / library.name)
        (root / "lib64" / library.name).chmod(0o755)
    (root / "lib").symlink_to("lib64")


def _modules(prefix: Path, uncompiled: Sequence[str]) -> list[Path]:
    """Returns those that get bytecode. A read-only image can't cache any, and would compile PyTorch in every step."""
    paths = (path for path in (prefix / "lib").rglob("*.py") if path.is_file() and not path.is_symlink())
    names = {str(path.relative_to(prefix)): path for path in paths}
    return [names[name] for name in sorted(names) if not any(re.search(pattern, name) for pattern in uncompiled)]


def _adopt_bytecode(modules: list[Path], prefix: Path, tag: str) -> set[Path]:
    """Keeps the bytecode that the packages bring for these modules, removes all other, and returns which have some.

    It is valid only while its source has a certain time, which packing changes. So it is marked as needing no check.
    """
    adopted, kept = set(), set()
    for module in modules:
        if (path := module.with_name("__pycache__") / f"{module.stem}.{tag}.pyc").is_file():
            content = path.read_bytes()
            magic, flags, _, source_size = BYTECODE_HEADER.unpack_from(content)
            # The size is another where the installer has written the prefix into the source.
            if not flags and source_size == module.stat().st_size:
                # It is a link to the package's own file.
                path.unlink()
                path.write_bytes(BYTECODE_HEADER.pack(magic, UNCHECKED_HASH, 0, 0) + content[BYTECODE_HEADER.size :])
                adopted.add(module)
                kept.add(path)
    _remove([path for path in prefix.rglob("__pycache__/*") if path not in kept])
    return adopted


def _compile_bytecode(modules: list[Path], python: Path, root: Path, threads: int) -> None:
    commands = []
    for share in range(COMPILER_PROCESSES):
        listing = root.parent / f"modules-{share}.txt"
        listing.write_text("\n".join(map(str, modules[share::COMPILER_PROCESSES])))
        # With a cache prefix at start-up, no process loads bytecode that another has just written.
        commands.append([python, "-BsS", "-X", "pycache_prefix=/nonexistent", "-c", COMPILER, root, listing])
    compile_share = partial(
        run_program, failure="The image's Python does not run on this machine.", env={"PYTHONHASHSEED": "0"}
    )
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(compile_share, commands))


def _add_mount_points(root: Path) -> None:
    for folder in (*MOUNT_POINTS, ".singularity.d/env", ".singularity.d/libs"):
        (root / folder).mkdir(parents=True)
    for name in MOUNTED_FILES:
        (root / name).touch()
    (root / ".singularity.d/env/90-environment.sh").write_text(f"export PATH=/{PREFIX}/bin\n")
    # Apptainer passes variables in only after it has read a file of this name.
    (root / ".singularity.d/env/99-base.sh").touch()

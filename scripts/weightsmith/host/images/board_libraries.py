"""Puts NVIDIA's aarch64 libraries into the image of a cross-compiler, where its nvcc looks for them."""

import shutil
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.llamacpp.layout import BOARD_TOOLKIT
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.locks import BOARD, BOARD_GLIBC, PYTHON_OF_TOOLS
from weightsmith.host.images.packages import install_wheels
from weightsmith.host.locations import cache_folder

HOSTS_TOOLKIT = "targets/x86_64-linux"
EMPTY_ARCHIVE = b"!<arch>\n"


def add_board_libraries(wheels: list[Json], prefix: Path) -> None:
    """Joins the wheels and the compiler's own headers, which are the same for all processors, into one toolkit."""
    toolkit = prefix / BOARD_TOOLKIT
    shutil.copytree(prefix / HOSTS_TOOLKIT / "include", toolkit / "include")
    (toolkit / "lib").mkdir()
    (toolkit / "nvvm").symlink_to("../../nvvm")
    # CMake always links this library for kernels that launch others. llama.cpp has none, and CUDA 12's wheels lack it.
    (toolkit / "lib/libcudadevrt.a").write_bytes(EMPTY_ARCHIVE)
    with scratch_folder(cache_folder() / "tmp") as folder:
        install_wheels(wheels, folder, PYTHON_OF_TOOLS, BOARD_GLIBC, BOARD)
        for headers in sorted(folder.glob("nvidia/*/include")):
            shutil.copytree(headers, toolkit / "include", dirs_exist_ok=True)
        for library in folder.glob("nvidia/*/lib/libcu*.so.*"):
            shutil.move(library, toolkit / "lib")
            (toolkit / "lib" / library.stem).symlink_to(library.name)
    for path in (toolkit, *toolkit.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)

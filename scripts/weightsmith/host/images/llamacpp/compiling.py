"""Compiles llama.cpp with the locked compiler, into an archive whose bytes tell nothing of where or when."""

import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.meminfo import read_meminfo
from weightsmith.engines.llamacpp import ninja
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.llamacpp.kernels import kernel_switches
from weightsmith.host.images.llamacpp.source import PROJECT, project_files, source_folder
from weightsmith.host.images.locks import OLDEST_HOST_GLIBC, PYTHON_OF_TOOLS, Platform
from weightsmith.host.images.packages import install_conda, install_wheels
from weightsmith.host.locations import cache_folder
from weightsmith.host.programs import guarded
from weightsmith.host.terminal.progress import Reporter
from weightsmith.host.trees import remove_tree

COMPILER = "compiler"
CAUSE = re.compile(r"error\b|Error\b|Killed")


def build_instructions() -> dict[str, list[str]]:
    """Returns the lines of each file of our CMake project, less the comments, which so are in no key."""
    return {
        path.name: [line for line in path.read_text().splitlines() if not line.lstrip().startswith(("# ", "//"))]
        for path in project_files()
    }


def compile_llamacpp(
    targets: Sequence[str],
    earlier: Sequence[Path],
    archive: Path,
    threads: int,
    *,
    compiler: Json,
    platform: Platform,
    libraries: Path | None = None,
) -> None:
    """Compiles CMake's targets into a tar file, with all that they need and that the `earlier` archives lack.

    Takes the compiler's lock. A cross-compiler also needs the prefix with the platform's OpenBLAS as `libraries`.
    """
    with scratch_folder(cache_folder() / "tmp") as scratch:
        tools, build = scratch / "tools", scratch / "build"
        install_compiler(compiler, tools)
        # Under one short name, which the build's flags can hold wherever the cache is.
        (scratch / "source").symlink_to(source_folder() / LLAMA_CPP)
        built = _unpack_libraries(earlier, build / "bin")
        cmake = str(tools / "wheels/cmake/data/bin/cmake")
        settings = _settings(scratch, platform, libraries or tools)
        settings["ALREADY_BUILT"] = ";".join(path.stem.removeprefix("lib") for path in built)
        switches = [*(f"-D{name}={value}" for name, value in settings.items()), *kernel_switches(platform)]
        _run([cmake, "-S", str(PROJECT), "-B", str(build), "-G", "Ninja", *switches], scratch)
        jobs = ninja.parallel_jobs(threads, read_meminfo(Path("/"))["MemTotal"])
        _run([cmake, "--build", str(build), "--parallel", str(jobs), "--target", *targets], scratch)
        _pack(sorted({*(build / "bin").iterdir()} - {*built}), archive)
        remove_tree(tools)


def install_compiler(compiler: Json, tools: Path) -> None:
    """Installs the locked compiler and build tools, set up to write no path of theirs into a program."""
    install_conda(compiler["conda"], tools, tools)
    install_wheels(compiler["wheels"], tools / "wheels", PYTHON_OF_TOOLS, OLDEST_HOST_GLIBC)
    # They would write this folder into every program, as a place to look for libraries.
    for specs in tools.glob("lib/gcc/*/*/specs"):
        specs.unlink()


def compiler_settings(tools: Path, platform: Platform) -> dict[str, object]:
    """Returns CMake's settings for the compiler that is installed in `tools`: Clang on x86-64, and otherwise GCC."""
    target = f"{platform.machine}-conda-linux-gnu"
    if platform.machine != "x86_64":
        return {"CMAKE_C_COMPILER": tools / f"bin/{target}-gcc", "CMAKE_CXX_COMPILER": tools / f"bin/{target}-g++"}
    return {
        "CMAKE_C_COMPILER": next(tools.glob("bin/clang-[0-9]*")),
        "CMAKE_CXX_COMPILER": next(tools.glob("bin/clang++-[0-9]*")),
        "CMAKE_C_COMPILER_TARGET": target,
        "CMAKE_CXX_COMPILER_TARGET": target,
        "CMAKE_AR": tools / f"bin/{target}-ar",
        "CMAKE_RANLIB": tools / f"bin/{target}-ranlib",
        "CMAKE_SYSROOT": tools / target / "sysroot",
    }


def _settings(scratch: Path, platform: Platform, libraries: Path) -> dict[str, object]:
    without_paths = f'"-ffile-prefix-map={scratch}=."'
    linking = f'"-Wl,-rpath-link,{libraries}/lib"'
    return {
        **compiler_settings(scratch / "tools", platform),
        "SOURCE": scratch / "source",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": scratch / "tools/wheels/bin/ninja",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": platform.machine,
        "CMAKE_C_FLAGS": without_paths,
        "CMAKE_CXX_FLAGS": without_paths,
        "CMAKE_EXE_LINKER_FLAGS": linking,
        "CMAKE_PREFIX_PATH": libraries,
        "BLAS_INCLUDE_DIRS": libraries / "include",
    }


def _run(command: list[str], scratch: Path) -> None:
    environment = {"PATH": str(scratch / "tools/bin"), "TMPDIR": str(scratch), "SOURCE_DATE_EPOCH": "0"}
    lines, reporter = [], Reporter()
    with guarded(command, environment, scratch) as process:
        for line in process.stdout or ():
            lines.append(line.rstrip())
            if percent := ninja.percent_done(line):
                reporter.report(f"compiling llama.cpp {percent}%")
        process.wait()
    if process.returncode:
        causes = [line[:300] for line in lines if CAUSE.search(line)][:6] or lines[-6:]
        raise UserError("\n".join(["llama.cpp can't be compiled. It needs 2 GB each of memory and disk.", *causes]))


def _unpack_libraries(archives: Sequence[Path], folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    for path in archives:
        with tarfile.open(path) as archive:
            libraries = [each.replace(name=Path(each.name).name) for each in archive if each.name.startswith("lib/")]
            archive.extractall(folder, libraries, filter="data")
    return sorted(folder.iterdir())


def _pack(files: Sequence[Path], archive: Path) -> None:
    with tarfile.open(archive, "w", format=tarfile.USTAR_FORMAT) as packed:
        for path in files:
            member = tarfile.TarInfo(f"{'lib' if path.suffix == '.so' else 'bin'}/{path.name}")
            member.size, member.mode = path.stat().st_size, 0o755
            with path.open("rb") as content:
                packed.addfile(member, content)

"""The step that compiles llama.cpp for a device. No model is among its inputs, so one build serves all."""

import os
import platform
import shutil
import tarfile
from functools import partial
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.meminfo import read_meminfo
from weightsmith.base.step import Job, Progress
from weightsmith.engines.folder import run_tool
from weightsmith.engines.llamacpp import layout, ninja
from weightsmith.engines.llamacpp.layout import LLAMA_CPP

# The gate calls only the C functions, and the rest of the package would need more wheels.
BINDING_FILES = ("llama_cpp.py", "mtmd_cpp.py", "_ctypes_extensions.py")
# CMake and Ninja where they come as wheels beside a vendor's image, and nvcc.
TOOL_FOLDERS = ("wheels/cmake/data/bin", "wheels/bin", "/usr/local/cuda/bin")
REMEDY = "Name an image with CUDA's toolkit, g++, CMake 3.28 and Ninja in options.engine.image."


def run(job: Job) -> None:
    """Compiles llama-server and its libraries, with as many jobs as the free memory allows."""
    source, build = unpack_source(job), job.scratch / "build"
    run_tool("CMake", configuring(job.inputs / layout.SOURCE_ROLE, source, build, job.params))
    jobs = ninja.parallel_jobs(job.threads, read_meminfo(Path("/"))["MemAvailable"])
    run_tool("The compiler", building(build, jobs), partial(_report, Progress("compiling llama.cpp, once", 100)))
    collect(source, build, job.output)


def unpack_source(job: Job) -> Path:
    """Unpacks the locked source into the scratch folder, and returns its top."""
    with tarfile.open(job.inputs / layout.SOURCE_ROLE / layout.ARCHIVE) as archive:
        archive.extractall(job.scratch / "unpacked", filter="data")
    return next((job.scratch / "unpacked").iterdir()).absolute()


def configuring(project: Path, source: Path, build: Path, params: Json) -> list[object]:
    """Returns CMake's command line. `sm` is the GPU's compute capability, or 0 for the CPU alone."""
    folders = [str(Path(folder).absolute()) for folder in TOOL_FOLDERS]
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])
    prefixed = f"{platform.machine()}-conda-linux-gnu"
    settings = {"SOURCE": source / LLAMA_CPP, "CMAKE_BUILD_TYPE": "Release", "GGML_BLAS": "OFF"}
    settings |= {
        "CMAKE_MAKE_PROGRAM": _find("ninja"),
        "CMAKE_C_COMPILER": _find(f"{prefixed}-gcc", "gcc"),
        "CMAKE_CXX_COMPILER": _find(f"{prefixed}-g++", "g++"),
    }
    if params["sm"]:
        settings |= {
            "GGML_CUDA": "ON",
            "GGML_CUDA_NCCL": "OFF",
            "CMAKE_CUDA_COMPILER": _find("nvcc"),
            "CMAKE_CUDA_ARCHITECTURES": f"{params['sm']}-real",
            # Beside a GPU, sampling and reading requests show in the speed. Beside nvcc, this takes no time.
            "CMAKE_CXX_FLAGS": "-O2",
            # The driver's library is there only when the engine runs.
            "CMAKE_EXE_LINKER_FLAGS": "-Wl,--allow-shlib-undefined",
        }
    switches = [f"-D{name}={value}" for name, value in settings.items()]
    return [_find("cmake"), "-S", project, "-B", build, "-G", "Ninja", *switches, *params["kernels"]]


def building(build: Path, jobs: int) -> list[object]:
    """Returns the command that compiles the server, and with it the libraries."""
    return ["cmake", "--build", build, "--target", "llama-server", "--parallel", jobs]


def collect(source: Path, build: Path, output: Path) -> None:
    """Copies the server, its libraries, their licence and the Python bindings to the step's output."""
    package = output / layout.BINDINGS / "llama_cpp"
    copies = {
        output / layout.SERVER: build / layout.SERVER,
        output / layout.NOTICE: source / LLAMA_CPP / "LICENSE",
        **{output / layout.LIBRARIES / path.name: path for path in build.glob("bin/*.so")},
        **{package / name: source / "llama_cpp" / name for name in BINDING_FILES},
    }
    for target, path in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    (package / "__init__.py").write_text("from .llama_cpp import *\n")
    (output / "version").write_text(source.name.rpartition("-")[2])


def _report(progress: Progress, line: str) -> None:
    if percent := ninja.percent_done(line):
        progress.reach(percent)


def _find(*names: str) -> str:
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise UserError(f"The image has no {names[-1]}, so llama.cpp can't be compiled in it. {REMEDY}")

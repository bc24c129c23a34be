"""The step that compiles llama.cpp for a device. No model is among its inputs, so one build serves all.

It builds in its output folder, which is kept when the step is cut off, so the next run goes on from there.
"""

import math
import platform
import shutil
import tarfile
from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.meminfo import read_meminfo
from weightsmith.base.step import Job, Progress
from weightsmith.engines.folder import run_tool
from weightsmith.engines.llamacpp import layout, ninja
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.engines.llamacpp.toolchain import compiler_settings, find_tool, use_tools

PROBE_SOURCE = Path(__file__).with_name("probe.cpp")
# The gate calls only the C functions, and the rest of the package would need more wheels.
BINDING_FILES = ("llama_cpp.py", "mtmd_cpp.py", "_ctypes_extensions.py")
# On one core of a PC. docs/performance.md has the measurement.
MINUTES_FOR_KERNELS = 35
# An estimate from the clock rates and widths of their cores.
SLOWDOWN_OF_A_BOARD = 4


def run(job: Job) -> None:
    """Compiles llama-server, its libraries and our probe, with as many jobs as the cores and the free memory allow."""
    source, build = unpack_source(job), job.output / "build"
    run_tool("CMake", configuring(job.inputs / layout.SOURCE_ROLE, source, build, job.params))
    free = read_meminfo(Path("/"))["MemAvailable"]
    if job.params["sm"]:
        jobs = ninja.parallel_jobs(job.threads, free, ninja.BYTES_A_CUDA_JOB)
        _build(
            build, ["ggml-cuda"], jobs, f"compiling llama.cpp's CUDA kernels once, in about {_minutes(jobs)} minutes"
        )
    _build(build, ["llama-server"], ninja.parallel_jobs(job.threads, free), "compiling llama.cpp once")
    _build(build, ["llama-probe"], 1, "compiling llama.cpp once")
    collect(source, build, job)
    shutil.rmtree(build)


def unpack_source(job: Job) -> Path:
    """Unpacks the locked source into the scratch folder, with its files' own times, and returns its top."""
    with tarfile.open(job.inputs / layout.SOURCE_ROLE / layout.ARCHIVE) as archive:
        archive.extractall(job.scratch / "unpacked", filter="data")
    return next((job.scratch / "unpacked").iterdir()).absolute()


def configuring(project: Path, source: Path, build: Path, params: Json) -> list[object]:
    """Returns CMake's command line. `sm` is the GPU's compute capability, or 0 for the CPU alone."""
    use_tools()
    settings = {"SOURCE": source / LLAMA_CPP, "PROBE": PROBE_SOURCE.absolute(), "CMAKE_BUILD_TYPE": "Release"}
    # A bundle needs neither library on its machine.
    settings |= {"GGML_BLAS": "OFF", "GGML_OPENMP": "OFF"}
    chosen = settings | compiler_settings(params["machine"], params["sm"], build)
    switches = [f"-D{name}={value}" for name, value in chosen.items()]
    # --fresh forgets the settings of a run that was cut off, and keeps what it has compiled.
    return [find_tool("cmake"), "--fresh", "-S", project, "-B", build, "-G", "Ninja", *switches, *params["kernels"]]


def building(build: Path, targets: list[str], jobs: int) -> list[object]:
    """Returns the command that compiles these targets, and all that they need."""
    return ["cmake", "--build", build, "--parallel", jobs, "--target", *targets]


def collect(source: Path, build: Path, job: Job) -> None:
    """Copies the programs, their libraries, their licence and the Python bindings to the step's output."""
    output, package = job.output, job.output / layout.BINDINGS / "llama_cpp"
    copies = {
        **{output / program: build / program for program in (layout.SERVER, layout.PROBE)},
        output / layout.NOTICE: source / LLAMA_CPP / "LICENSE",
        **{output / layout.LIBRARIES / path.name: path for path in build.glob("bin/*.so")},
        **{package / name: source / "llama_cpp" / name for name in BINDING_FILES},
    }
    for target, path in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    (package / "__init__.py").write_text("from .llama_cpp import *\n")
    processor = {key: job.params[key] for key in ("machine", "features")}
    write_json(output / layout.PROCESSOR, processor)
    (output / "version").write_text(source.name.rpartition("-")[2])


def _minutes(jobs: int) -> int:
    slowdown = SLOWDOWN_OF_A_BOARD if platform.machine() == "aarch64" else 1
    return math.ceil(MINUTES_FOR_KERNELS * slowdown / jobs)


def _build(build: Path, targets: list[str], jobs: int, activity: str) -> None:
    progress = Progress(activity, 100)

    def report(line: str) -> None:
        if percent := ninja.percent_done(line):
            progress.reach(percent)

    run_tool("The compiler", building(build, targets, jobs), report)

"""The step that compiles the search kernel, search.c. No model is among its inputs, so one build serves all."""

import platform
import subprocess
from pathlib import Path

from weightsmith.base.step import Job

SOURCE = Path(__file__).with_name("search.c")
# By the width of its vectors. There is a library for each, since the nodes that share a cache may differ.
LIBRARY = "search-{lanes}.so"
PROCESSORS = {4: ()} | ({8: ("-mavx2",), 16: ("-march=x86-64-v4",)} if platform.machine() == "x86_64" else {})
# Without fused multiply-adds, all of them give the same results.
FLAGS = ("-O2", "-fpeel-loops", "-ffp-contract=off", "-fno-math-errno", "-shared", "-fPIC")
# It takes libc and libm from the process that loads it. Where no container starts, those are older than the image's.
LINKING = ("-nostdlib", "-lgcc")


def run(job: Job) -> None:
    """Writes the shared libraries, with no path in them."""
    compile_kernel(f"{platform.machine()}-conda-linux-gnu-gcc", job.output.absolute())


def compile_kernel(compiler: str, folder: Path) -> None:
    """Writes a library for each width of vectors that this kind of processor may have."""
    for lanes, instructions in PROCESSORS.items():
        command = [compiler, *FLAGS, *instructions, f"-DLANES={lanes}", SOURCE.name, *LINKING]
        subprocess.run([*command, "-o", folder / LIBRARY.format(lanes=lanes)], cwd=SOURCE.parent, check=True)

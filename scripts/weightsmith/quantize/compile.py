"""The step that compiles the search kernel, search.c. No model is among its inputs, so one build serves all."""

import platform
import subprocess
from pathlib import Path

from weightsmith.base.step import Job

SOURCE = Path(__file__).with_name("search.c")
LIBRARY = "search.so"
# No -march, so that the library runs on every node that shares a cache: the source has clones for newer processors.
# Without fused multiply-adds, all of those give the same results.
FLAGS = ("-O3", "-ffp-contract=off", "-fno-math-errno", "-shared", "-fPIC")
# It takes libc and libm from the process that loads it. Where no container starts, those are older than the image's.
LINKING = ("-nostdlib", "-lgcc")


def run(job: Job) -> None:
    """Writes the shared library, with no path in it."""
    compiler = f"{platform.machine()}-conda-linux-gnu-gcc"
    library = job.output.absolute() / LIBRARY
    subprocess.run([compiler, *FLAGS, SOURCE.name, *LINKING, "-o", library], cwd=SOURCE.parent, check=True)

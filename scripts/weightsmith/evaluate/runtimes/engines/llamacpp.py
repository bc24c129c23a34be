"""The step that runs a llama.cpp engine, through the very libraries that it is released with."""

import os
import sys
from functools import partial

from weightsmith.base.step import Job
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.engines.observe import observe


def run(job: Job) -> None:
    """Points the bindings at the engine's libraries before they are imported, and writes what it does."""
    folder = job.inputs / "engine"
    libraries = str((folder / layout.LIBRARIES).absolute())
    os.environ |= {"LLAMA_CPP_LIB_PATH": libraries, "MTMD_CPP_LIB": libraries}
    sys.path.insert(0, str(job.inputs / "programs" / layout.BINDINGS))
    # Imported here because the bindings load their libraries as they are imported.
    from weightsmith.evaluate.runtimes.llamacpp.on_device import LlamaCpp

    observe(job, partial(LlamaCpp, folder, job.threads))

"""The step that runs a llama.cpp engine, through the very libraries that it is released with."""

from functools import partial

from weightsmith.base.step import Job
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.engines.observe import observe
from weightsmith.evaluate.runtimes.llamacpp.bindings import use_compiled


def run(job: Job) -> None:
    """Points the bindings at the engine's libraries before they are imported, and writes what it does."""
    folder = job.inputs / "engine"
    use_compiled(job.inputs / "programs", folder / layout.LIBRARIES)
    # Imported here because the bindings load their libraries as they are imported.
    from weightsmith.evaluate.runtimes.llamacpp.on_device import LlamaCpp

    observe(job, partial(LlamaCpp, folder, job.threads))

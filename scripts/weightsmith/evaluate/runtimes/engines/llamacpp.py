"""The step that runs a llama.cpp engine, through the very libraries that it is released with.

A PC can't run a board's programs. It rehearses the engine's files and settings in its own llama.cpp.
"""

from contextlib import ExitStack, closing
from pathlib import Path

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.metrics.speed import processor_name
from weightsmith.evaluate.runtimes.engines.observe import Runtime, observe
from weightsmith.evaluate.runtimes.llamacpp.bindings import use_compiled
from weightsmith.evaluate.runtimes.llamacpp.drafts import try_draft
from weightsmith.evaluate.runtimes.llamacpp.serve import own_server
from weightsmith.evaluate.runtimes.serving import describe_engine
from weightsmith.model.gguf.drafting import NO_DRAFT


def run(job: Job) -> None:
    """Points the bindings at the engine's libraries before they are imported, and writes what it does."""
    folder, has_programs, device = job.inputs / "engine", (job.inputs / "programs").exists(), job.params["device"]
    if has_programs:
        use_compiled(job.inputs / "programs", folder / layout.LIBRARIES)
    # Imported here because the bindings load their libraries as they are imported.
    from weightsmith.evaluate.runtimes.llamacpp.on_device import LlamaCpp

    # It is closed before the server loads the model again.
    with ExitStack() as loaded:

        def load(description: Json) -> Runtime:
            return loaded.enter_context(closing(LlamaCpp(folder, job.threads, description, on_gpu=bool(device["sm"]))))

        observe(job, load)
    served = describe_engine(read_json(folder / DESCRIPTION), [path.name for path in folder.iterdir()])
    if served.draft != NO_DRAFT:
        program = own_server(folder, job.scratch) if has_programs else Path(layout.SERVER).name
        gpu = device["name"] if device["sm"] else None
        server = [program, "--threads", job.threads]
        try_draft(server, served, folder, job.scratch, gpu, processor_name()).save(job.output)

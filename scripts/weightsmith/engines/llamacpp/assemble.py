"""The step that makes an engine of a GGUF and the llama.cpp that was compiled for the device."""

import shutil

from weightsmith.base.step import Job
from weightsmith.engines.folder import copy_from_artifact, finish
from weightsmith.engines.llamacpp import layout
from weightsmith.model.gguf.drafting import DRAFT_FILE, DRAFT_ROLE, MODEL
from weightsmith.model.gguf.names import MODEL_FILE


def run(job: Job) -> None:
    """Puts the GGUF files, the server and its libraries into one folder."""
    programs = job.inputs / "programs"
    copy_from_artifact(job, (path.name for path in (job.inputs / "artifact").glob("*.gguf")))
    if job.params["draft"] == MODEL:
        shutil.copyfile(job.inputs / DRAFT_ROLE / DRAFT_FILE, job.output / DRAFT_FILE)
    shutil.copytree(programs, job.output, ignore=shutil.ignore_patterns(layout.BINDINGS, "version"), dirs_exist_ok=True)
    finish(job, MODEL_FILE, f"llama.cpp of llama-cpp-python {(programs / 'version').read_text()}")

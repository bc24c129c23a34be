"""The step that runs Edge-LLM's own exporter on the canonical checkpoint. It needs no GPU."""

import shutil
import sys

from weightsmith.engines.folder import run_tool
from weightsmith.step import Job
from weightsmith.targets.edgellm.support import refuse_inexpressible
from weightsmith.targets.language_model import read_language_model


def run(job: Job) -> None:
    checkpoint = job.inputs / "checkpoint"
    refuse_inexpressible(read_language_model(checkpoint, job.params).spec)
    export = job.scratch / "export"
    run_tool("Edge-LLM's exporter", [sys.executable, "-m", "tensorrt_edgellm.scripts.export", checkpoint, export])
    for path in (export / "llm").iterdir():
        shutil.move(path, job.output)

"""The step that runs Edge-LLM's own exporter on the canonical checkpoint. It needs no GPU."""

import shutil
import sys

from weightsmith.engines.builders import refuse_for_edgellm
from weightsmith.engines.folder import run_tool
from weightsmith.step import Job
from weightsmith.targets.language_model import read_for


def run(job: Job) -> None:
    checkpoint = job.inputs / "checkpoint"
    refuse_for_edgellm(read_for("edgellm", checkpoint, job.params).spec)
    export = job.scratch / "export"
    run_tool("Edge-LLM's exporter", [sys.executable, "-m", "tensorrt_edgellm.scripts.export", checkpoint, export])
    for path in (export / "llm").iterdir():
        shutil.move(path, job.output)

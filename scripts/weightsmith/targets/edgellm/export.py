"""The step that runs Edge-LLM's own exporter on the canonical checkpoint, or on its 4 bits. It needs no GPU."""

import shutil
import sys

from weightsmith.base.step import Job
from weightsmith.engines.folder import run_tool
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.edgellm.gptq import write_gptq
from weightsmith.targets.edgellm.support import EXPORTER, EXPORTER_BYTES, refuse_inexpressible
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.refusals import refuse_too_large
from weightsmith.targets.side_files import unheld_settings


def run(job: Job) -> None:
    checkpoint = job.inputs / "checkpoint"
    model, kind = read_language_model(checkpoint, job.params), job.params["kind"]
    refuse_inexpressible(model.spec, kind)
    refuse_too_large(EXPORTER, EXPORTER_BYTES * model.spec.parameters)
    if kind == "int4":
        write_gptq(checkpoint, model, read_quantized(job.inputs / QUANTIZED), job.scratch / "gptq", job.threads)
        checkpoint = job.scratch / "gptq"
    export = job.scratch / "export"
    run_tool(EXPORTER, [sys.executable, "-m", "tensorrt_edgellm.scripts.export", checkpoint, export])
    for path in (export / "llm").iterdir():
        shutil.move(path, job.output)
    leave_notes(StepNotes(warnings=unheld_settings(job.inputs / "checkpoint", (), "Edge-LLM")))

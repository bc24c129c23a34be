"""The step that runs Edge-LLM's own exporter on a language model, in 16 bits or in 4. It needs no GPU."""

import shutil
import sys
import traceback
from pathlib import Path

from tensorrt_edgellm.scripts import export

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.names import CONFIG
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.edgellm.staging import stage_checkpoint
from weightsmith.targets.edgellm.support import REMEDY, refuse_inexpressible
from weightsmith.targets.refusals import TEXT_ONLY, refuse_losing_vision, refuse_too_large
from weightsmith.targets.side_files import unheld_settings

EXPORTER = "Edge-LLM's exporter"
# A weight in float16.
EXPORTER_BYTES = 2
ALL_EXPERTS_NOTE = (
    "Edge-LLM has no 16-bit kernel for this model's experts, so each token goes through all of them, which is slow."
)


def run(job: Job) -> None:
    """Writes the folder that Edge-LLM builds an engine from."""
    checkpoint, staged, kind = job.inputs / "checkpoint", job.scratch / "staged", job.params["kind"]
    model = read_any_checkpoint(checkpoint)
    # The plan refuses the same, but it knows no config behind a URL.
    refuse_inexpressible(model.spec, kind)
    if model.has_vision and not job.params[TEXT_ONLY]:
        refuse_losing_vision()
    refuse_too_large(EXPORTER, EXPORTER_BYTES * sum(tensor.size for tensor in model.tensors.values()))
    codes = read_quantized(job.inputs / QUANTIZED) if kind == "int4" else None
    stage_checkpoint(checkpoint, model, codes, staged, job.threads)
    _export(staged, job.scratch / "export")
    for path in (job.scratch / "export/llm").iterdir():
        shutil.move(path, job.output)
    warnings = unheld_settings(checkpoint, (), "Edge-LLM")
    if read_json(job.output / CONFIG).get("enable_moe_block"):
        warnings.append(ALL_EXPERTS_NOTE)
    leave_notes(StepNotes(warnings=warnings))


def _export(checkpoint: Path, folder: Path) -> None:
    # Its command line is its only entry point that knows each architecture's tensor names. `thinker` is its word for
    # the language model.
    sys.argv = ["tensorrt-edgellm-export", str(checkpoint), str(folder), "--components", "thinker"]
    try:
        export.main()
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = " ".join(f"{type(cause).__name__}: {cause}".split())
        raise UserError(
            f"{EXPORTER} can't convert this model: {summary:.400}\nThe job's log has its output. {REMEDY}."
        ) from None

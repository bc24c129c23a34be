"""The step that turns rows of texts and chats into the plain text that llama-imatrix reads."""

from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.quantize.users_text import Rendering
from weightsmith.records.notes import StepNotes, leave_notes


def run(job: Job) -> None:
    """Writes each text, and each chat as its template renders it, with an empty line after it."""
    (rows,) = (job.inputs / "calibration").iterdir()
    rendering = Rendering(read_any_checkpoint(job.inputs / "checkpoint").tokenizer)
    with (job.output / "text.txt").open("w", encoding="utf-8") as text:
        text.writelines(f"{document}\n\n" for document in rendering.documents(rows, "options.gguf.imatrix"))
    leave_notes(StepNotes(warnings=rendering.warnings))

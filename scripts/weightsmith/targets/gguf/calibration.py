"""The step that turns rows of texts and chats into the plain text that llama-imatrix reads."""

from functools import partial

from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.rows import documents
from weightsmith.step import Job


def run(job: Job) -> None:
    (rows,) = (job.inputs / "calibration").iterdir()
    render = partial(render_chat, read_any_checkpoint(job.inputs / "checkpoint").tokenizer, open_turn=False)
    with (job.output / "text.txt").open("w", encoding="utf-8") as text:
        text.writelines(f"{document}\n\n" for document in documents(rows, "options.gguf.imatrix", render))

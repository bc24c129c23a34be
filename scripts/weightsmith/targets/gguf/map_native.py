"""The step that says which tensor our own writer makes of which, in the form that llama.cpp's converter gets."""

from weightsmith.base.step import Job
from weightsmith.model.gguf.converted import COMPUTED_FILE
from weightsmith.model.tensor_map import save_map
from weightsmith.targets.gguf.convert import native_map, write_gguf
from weightsmith.targets.language_model import read_language_model


def run(job: Job) -> None:
    """Writes the map, and a GGUF with the writer's keys and its rotary frequencies."""
    model = read_language_model(job.inputs / "checkpoint", job.params, holds_vision=True)
    save_map(job.output, native_map(model))
    write_gguf(model, job.output / COMPUTED_FILE, "f32", job.threads, job.params, only_computed=True)

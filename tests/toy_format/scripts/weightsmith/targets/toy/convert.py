"""The step that writes the toy format."""

from weightsmith.base.step import Job
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import F32, mapped_blocks, raw
from weightsmith.targets.floats import narrowed
from weightsmith.targets.language_model import read_language_model


def run(job: Job) -> None:
    model = read_language_model(job.inputs / "checkpoint", job.params)
    tensors = {name: narrowed(tensor, F32, "") for name, tensor in model.tensors.items()}
    write_safetensors(job.output / "model.toy", tensors, lambda tensor: mapped_blocks(tensor, raw, job.threads))
    (job.output / "greeting.txt").write_text(job.params["greeting"])

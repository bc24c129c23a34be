"""The step that writes the toy format."""

import shutil

from weightsmith.base.step import Job
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import F32, mapped_blocks, raw
from weightsmith.targets.floats import narrowed
from weightsmith.targets.language_model import read_language_model


def run(job: Job) -> None:
    """Writes the weights in float32, beside the config, the tokenizer and a greeting."""
    model = read_language_model(job.inputs / "checkpoint", job.params)
    tensors = {name: narrowed(tensor, F32, "") for name, tensor in model.tensors.items()}
    write_safetensors(job.output / "model.toy", tensors, lambda tensor: mapped_blocks(tensor, raw, job.threads))
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(job.inputs / "checkpoint" / name, job.output / name)
    (job.output / "greeting.txt").write_text(job.params["greeting"])

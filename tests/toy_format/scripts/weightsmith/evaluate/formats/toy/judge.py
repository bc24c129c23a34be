"""The step that decides whether a toy file still is its model."""

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.tensors import Stored, check_tensors, nearest
from weightsmith.model.native import read_checkpoint
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import F32
from weightsmith.records.verdict import judging


def run(job: Job) -> None:
    """Holds each tensor against the checkpoint's."""
    found = read_safetensors(job.inputs / "artifact/model.toy")
    with judging("decoded", job.output) as verdict:
        stored = {name: Stored(name, tensor, nearest(F32)) for name, tensor in found.items()}
        check_tensors(read_checkpoint(job.inputs / "checkpoint").tensors, stored, verdict)

"""The step that writes the canonical checkpoint as a TensorRT-LLM checkpoint."""

from collections.abc import Iterator
from pathlib import Path

from weightsmith.jsonfiles import Json, write_json
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import BF16, F16, Array, Tensor, mapped_blocks, raw
from weightsmith.records.notes import StepNotes
from weightsmith.records.options import read_options
from weightsmith.step import Job, Progress, leave_notes
from weightsmith.targets.floats import narrowed
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.side_files import copy_side_files
from weightsmith.targets.trtllm.config import QUANT_ALGORITHMS, checkpoint_config
from weightsmith.targets.trtllm.shards import rank_tensors
from weightsmith.targets.trtllm.support import TrtllmOptions, refuse_inexpressible


def run(job: Job) -> None:
    write_trtllm(job.inputs / "checkpoint", job.output, job.params, job.threads)
    if algorithm := QUANT_ALGORITHMS.get(job.params["kind"]):
        note = (
            f"The checkpoint holds float16 weights, which trtllm-build quantises ({algorithm}) for the GPU that it "
            "runs on. The gate's figures are with that rounding applied."
        )
        leave_notes(StepNotes(artifact=[note]))


def write_trtllm(checkpoint: Path, folder: Path, params: Json, threads: int) -> None:
    model = read_language_model(checkpoint, params)
    kind, options = params["kind"], read_options(TrtllmOptions, params)
    refuse_inexpressible(model.spec, options)
    dtype, ranks = BF16 if kind == "bf16" else F16, options.tensor_parallel
    shards = [rank_tensors(model, rank, ranks) for rank in range(ranks)]
    progress = Progress(f"writing trtllm-{kind}", sum(map(len, shards)))

    def blocks(tensor: Tensor) -> Iterator[Array]:
        yield from mapped_blocks(tensor, raw, threads)
        progress.advance()

    for rank, shard in enumerate(shards):
        tensors = {name: narrowed(tensor, dtype, "Ask for trtllm-bf16 instead.") for name, tensor in shard.items()}
        write_safetensors(folder / f"rank{rank}.safetensors", tensors, blocks)
    write_json(folder / "config.json", checkpoint_config(model.spec, dtype.name, kind, ranks) | model.marks)
    copy_side_files(checkpoint, folder, generation=True)

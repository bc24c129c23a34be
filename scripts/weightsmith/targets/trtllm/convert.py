"""The step that writes the canonical checkpoint as a TensorRT-LLM checkpoint."""

from collections.abc import Iterator
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import BF16, F16, Array, Tensor, mapped_blocks, raw
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.targets.context import cut_context_notes, within_window
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import write_in_order
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.side_files import copy_side_files, unheld_settings
from weightsmith.targets.trtllm.config import QUANT_ALGORITHMS, checkpoint_config
from weightsmith.targets.trtllm.groups import WIDER, grouped_tensors, with_existing_codes
from weightsmith.targets.trtllm.shards import rank_tensors
from weightsmith.targets.trtllm.support import TrtllmOptions, refuse_inexpressible, ungrouped_size


def run(job: Job) -> None:
    """Writes the checkpoint, and notes the generation settings that TensorRT-LLM would ignore."""
    notes = write_trtllm(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    # The folder has all settings in generation_config.json, of which the runtime reads only the token ids.
    leave_notes(StepNotes(artifact=notes, warnings=unheld_settings(job.inputs / "checkpoint", (), "TensorRT-LLM")))


def write_trtllm(
    checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None
) -> list[str]:
    """Writes a file for each rank and the config, and returns what the user should know about them."""
    model = read_language_model(checkpoint, params)
    codes = read_quantized(quantized, model.spec)
    kind, options = params["kind"], read_options(TrtllmOptions, params)
    refuse_inexpressible(model.spec, options)
    dtype, ranks, group, notes = BF16 if kind == "bf16" else F16, options.tensor_parallel, options.group_size, []
    if size := ungrouped_size(model.spec, options):
        fault = f"A matrix has a side of {size}, and TensorRT-LLM's groups need multiples of {group}"
        if quantized and quantized.exists():
            raise UserError(f"{fault}. Only groups can be calibrated, so ask for another target, or don't calibrate.")
        group = None
        notes.append(f"{fault}. So each row has one scale, which loses much more.")
    if group:
        codes = with_existing_codes(codes, model, group, threads)
    shards = [
        {name: narrowed(tensor, dtype, WIDER) for name, tensor in rank_tensors(model, codes, rank, ranks).items()}
        for rank in range(ranks)
    ]
    if group:
        shards = [grouped_tensors(shard, group, threads) for shard in shards]
    progress = Progress(f"writing trtllm-{kind}", sum(map(len, shards)))

    def blocks(tensor: Tensor) -> Iterator[Array]:
        yield from mapped_blocks(tensor, raw, threads)
        progress.advance()

    for rank, shard in enumerate(shards):
        if group:
            write_in_order(folder / f"rank{rank}.safetensors", shard, progress)
        else:
            write_safetensors(folder / f"rank{rank}.safetensors", shard, blocks)
    write_json(folder / "config.json", checkpoint_config(model.spec, dtype.name, kind, ranks, group) | model.marks)
    copy_side_files(checkpoint, folder, generation=True)
    if kind in QUANT_ALGORITHMS and not group:
        notes.append(
            f"The checkpoint holds float16 weights, which trtllm-build quantises ({QUANT_ALGORITHMS[kind]}) for the "
            "GPU that it runs on. The gate's figures are with that rounding applied."
        )
    return [*notes, *cut_context_notes("TensorRT-LLM", model.spec, within_window(model.spec))]

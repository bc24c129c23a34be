"""The step that writes the canonical checkpoint as MLC's weights and chat config."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weightsmith.jsonfiles import Json, write_json
from weightsmith.model.tensors import F16, F32, Array, Tensor, mapped_blocks
from weightsmith.records.notes import StepNotes
from weightsmith.records.options import read_options
from weightsmith.step import Job, Progress, leave_notes
from weightsmith.targets.floats import narrowed
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.mlc.chat_config import chat_config
from weightsmith.targets.mlc.conversation import conversation
from weightsmith.targets.mlc.names import mlc_tensors
from weightsmith.targets.mlc.rounding import CODES_A_WORD, GROUP, round_groups
from weightsmith.targets.mlc.shards import Shards
from weightsmith.targets.mlc.support import MlcOptions, refuse_inexpressible
from weightsmith.targets.side_files import copy_side_files


def run(job: Job) -> None:
    leave_notes(StepNotes(artifact=write_mlc(job.inputs / "checkpoint", job.output, job.params, job.threads)))


def write_mlc(checkpoint: Path, folder: Path, params: Json, threads: int) -> list[str]:
    """Returns what the user should know about the result."""
    model, kind = read_language_model(checkpoint, params), params["kind"]
    options = read_options(MlcOptions, params)
    refuse_inexpressible(model.spec, options)
    template, notes = conversation(model, options.conv_template)
    write_json(folder / "mlc-chat-config.json", chat_config(model, kind, options, template))
    copy_side_files(checkpoint, folder, generation=False)
    shards, tensors = Shards(folder), mlc_tensors(model)
    progress = Progress(f"writing mlc-{kind}", len(tensors))
    for name, tensor in tensors.items():
        tensor = narrowed(tensor, F32 if "f32" in kind else F16, "Ask for mlc-q4f32_1 instead.")
        if kind.startswith("q4") and len(tensor.shape) == 2:
            _add_quantized(shards, name.removesuffix(".weight"), tensor, threads)
        else:
            shards.add(name, tensor.shape, tensor.dtype, mapped_blocks(tensor, np.asarray, threads))
        progress.advance()
    shards.write_index(sum(tensor.size for tensor in tensors.values()))
    return notes


def _add_quantized(shards: Shards, module: str, tensor: Tensor, threads: int) -> None:
    count, groups = tensor.shape[0], -(-tensor.shape[1] // GROUP)
    scales: list[Array] = []

    def words() -> Iterator[Array]:
        for codes, block_scales in mapped_blocks(tensor, round_groups, threads):
            scales.append(block_scales)
            yield codes

    shards.add(f"{module}.q_weight", (count, groups * GROUP // CODES_A_WORD), np.dtype(np.uint32), words())
    shards.add(f"{module}.q_scale", (count, groups), tensor.dtype, scales)

"""The step that writes the canonical checkpoint as MLC's weights and chat config."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.quantized import QUANTIZED, packed, read_quantized
from weightsmith.model.slices import unfused
from weightsmith.model.tensors import F16, F32, Array, DType, Tensor, mapped_blocks
from weightsmith.quantize.kept import with_kept_codes, with_siblings_rounded
from weightsmith.quantize.plain import round_as_mlc
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.targets.context import cut_context_notes
from weightsmith.targets.floats import narrowed
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.mlc.chat_config import HELD_SETTINGS, chat_config
from weightsmith.targets.mlc.conversation import conversation
from weightsmith.targets.mlc.names import mlc_tensors
from weightsmith.targets.mlc.shards import Shards
from weightsmith.targets.mlc.support import GROUP, MlcOptions, grid_of, longest_context, refuse_inexpressible
from weightsmith.targets.side_files import copy_side_files, unheld_settings

CODES_A_WORD = 8
WIDER = "Ask for mlc-q4f32_1 instead."


def run(job: Job) -> None:
    """Writes the folder, and notes the generation settings that MLC would ignore."""
    notes = write_mlc(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    leave_notes(StepNotes(artifact=notes, warnings=unheld_settings(job.inputs / "checkpoint", HELD_SETTINGS, "MLC")))


def write_mlc(checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None) -> list[str]:
    """Writes the folder, and returns what the user should know about it."""
    model, kind = read_language_model(checkpoint, params), params["kind"]
    options = read_options(MlcOptions, params)
    refuse_inexpressible(model.spec, options)
    template, notes = conversation(model, options.conv_template)
    write_json(folder / "mlc-chat-config.json", chat_config(model, kind, options, template))
    copy_side_files(checkpoint, folder, generation=False)
    codes, dtype = read_quantized(quantized, model.spec), F32 if "f32" in kind else F16
    if kind.startswith("q4"):
        source = unfused(model.spec, model.tensors)
        codes = with_kept_codes(codes, source, grid_of(kind), threads)
        narrow = {name: narrowed(tensor, dtype, WIDER) for name, tensor in source.items()}
        codes = with_siblings_rounded(codes, narrow, partial(round_as_mlc, size=GROUP, dtype=dtype))
    shards, tensors = Shards(folder), mlc_tensors(model, codes)
    progress = Progress(f"writing mlc-{kind}", len(tensors))
    for name, tensor in tensors.items():
        tensor = narrowed(tensor, dtype, WIDER)
        if kind.startswith("q4") and len(tensor.shape) == 2:
            _add_quantized(shards, name.removesuffix(".weight"), tensor, dtype, threads)
        else:
            shards.add(name, tensor.shape, tensor.dtype, mapped_blocks(tensor, np.asarray, threads))
        progress.advance()
    shards.write_index(sum(tensor.size for tensor in tensors.values()))
    return [*notes, *cut_context_notes("MLC", model.spec, longest_context(model.spec))]


def _add_quantized(shards: Shards, module: str, tensor: Tensor, dtype: DType, threads: int) -> None:
    count, groups = tensor.shape[0], -(-tensor.shape[1] // GROUP)
    scales: list[Array] = []

    def words() -> Iterator[Array]:
        for rounded in mapped_blocks(tensor, partial(round_as_mlc, size=GROUP, dtype=dtype), threads):
            scales.append(rounded.scales)
            yield packed(rounded.codes).view("<u4")

    shards.add(f"{module}.q_weight", (count, groups * GROUP // CODES_A_WORD), np.dtype(np.uint32), words())
    shards.add(f"{module}.q_scale", (count, groups), dtype, scales)

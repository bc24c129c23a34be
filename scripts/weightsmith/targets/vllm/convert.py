"""The step that writes the canonical checkpoint as a compressed-tensors folder."""

import math
from pathlib import Path

from weightsmith.jsonfiles import Json, read_json, write_json
from weightsmith.model.checkpoint import Model
from weightsmith.model.config import CONFIG
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.model.slices import fused
from weightsmith.model.tensors import BF16, F16, Tensor
from weightsmith.records.notes import StepNotes
from weightsmith.step import Job, Progress, leave_notes
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import write_in_order
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.side_files import copy_side_files
from weightsmith.targets.vllm.layouts import fp8_parts, int4_parts, nvfp4_parts
from weightsmith.targets.vllm.schemes import GROUPS, quantization_config

FUSED_IN_VLLM = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
FP8_NOTE = "vLLM also rounds the activations to 8 bits on GPUs from SM 89 on. The gate's figures are without that."
# vllm#48905.
SIGNED_NOTE = "Some scales are negative, so don't set VLLM_MARLIN_INPUT_DTYPE=int8, whose kernel misreads those."


def run(job: Job) -> None:
    notes = write_vllm(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    leave_notes(StepNotes(artifact=notes))


def write_vllm(checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None) -> list[str]:
    """Returns what the user should know about the result."""
    model, kind = read_language_model(checkpoint, params), params["kind"]
    # vLLM's quantised kernels compute in 16 bits.
    dtype, codes = F16 if model.dtype == F16 else BF16, fused(model.spec, read_quantized(quantized))
    tensors: dict[str, Tensor] = {}
    left_float = []
    for name, tensor in model.tensors.items():
        module, is_projection = name.removesuffix(".weight"), len(tensor.shape) == 2 and ".layers." in name
        if is_projection and tensor.shape[1] % GROUPS[kind] == 0:
            parts = _parts(kind, model, name, codes.get(name, tensor), threads)
            tensors |= {f"{module}.{part}": each for part, each in parts.items()}
        else:
            tensors[name] = narrowed(tensor, dtype, "Save the model in bfloat16.")
            if is_projection:
                left_float.append(module)
    # Odd sizes go last, so that they put no other tensor out of alignment.
    in_order = dict(sorted(tensors.items(), key=lambda item: -math.gcd(item[1].nbytes, 8)))
    write_in_order(folder / "model.safetensors", in_order, Progress(f"writing vllm-{kind}", len(tensors)))
    changes = {
        "dtype": dtype.name,
        "torch_dtype": dtype.name,
        "quantization_config": quantization_config(kind, left_float),
    }
    write_json(folder / CONFIG, read_json(checkpoint / CONFIG) | changes)
    copy_side_files(checkpoint, folder, generation=True)
    notes = [FP8_NOTE] if kind == "fp8" else []
    if codes:
        notes.append(SIGNED_NOTE)
    if left_float:
        notes.append(f"{len(left_float)} matrices stay in 16 bits, since their rows are no multiple of {GROUPS[kind]}.")
    return notes


def _parts(kind: str, model: Model, name: str, matrix: Tensor, threads: int) -> dict[str, Tensor]:
    if kind == "int4":
        return int4_parts(matrix, threads)
    if kind == "fp8":
        return fp8_parts(matrix)
    module = name.split(".")[-2]
    together = next((modules for modules in FUSED_IN_VLLM if module in modules), (module,))
    return nvfp4_parts(matrix, [model.tensors[name.replace(module, other)] for other in together])

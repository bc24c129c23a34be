"""The step that writes the canonical checkpoint as a compressed-tensors folder."""

import math
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import CONFIG, GENERATION_CONFIG
from weightsmith.model.native import has_family, read_with_family
from weightsmith.model.projections import OTHER_PART, is_projection, siblings, with_experts_apart
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.sampling import is_greedy
from weightsmith.model.tensors import BF16, F16, F32, Tensor
from weightsmith.quantize.kept import with_kept_codes
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import write_in_order
from weightsmith.targets.refusals import TEXT_ONLY, no_native_writer, refuse_losing_vision
from weightsmith.targets.side_files import copy_side_files, unheld_settings
from weightsmith.targets.vllm.layouts import fp8_parts, int4_parts, nvfp4_parts
from weightsmith.targets.vllm.support import FLOATS, GROUPS, INT4_GRID, MODEL_TYPES, quantization_config

HELD_SETTINGS = ("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_new_tokens")
FP8_NOTE = "vLLM also rounds the activations to 8 bits on GPUs from SM 89 on."
# vllm#48905.
SIGNED_NOTE = "Some scales are negative, so don't set VLLM_MARLIN_INPUT_DTYPE=int8, whose kernel misreads those."


def run(job: Job) -> None:
    """Writes the checkpoint with its linear layers in one of the kinds that vLLM has kernels for."""
    notes = write_vllm(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    leave_notes(StepNotes(artifact=notes, warnings=unheld_settings(job.inputs / "checkpoint", HELD_SETTINGS, "vLLM")))


def write_vllm(checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None) -> list[str]:
    """Writes the folder, and returns what the user should know about it."""
    model, kind, codes = _read(checkpoint, params), params["kind"], read_quantized(quantized)
    given, has_llamas_layout = with_experts_apart(model), has_family(checkpoint)
    projections = [name for name, tensor in given.items() if is_projection(name, tensor) and kind != FLOATS]
    # vLLM's quantised kernels compute in 16 bits.
    dtype = F16 if model.dtype == F16 and kind != FLOATS else BF16
    left_float = [name for name in projections if given[name].shape[1] % GROUPS[kind]]
    packed = set(projections) - set(left_float)
    if kind == "int4":
        codes = with_kept_codes(codes, {name: given[name] for name in projections}, INT4_GRID, threads)
    tensors: dict[str, Tensor] = {}
    for name, tensor in given.items():
        if name in packed:
            parts = _parts(kind, given, name, codes.get(name, tensor), threads)
            tensors |= {f"{name.removesuffix('.weight')}.{part}": each for part, each in parts.items()}
        elif has_llamas_layout or (len(tensor.shape) > 1 and tensor.dtype == F32):
            tensors[name] = narrowed(tensor, dtype, "Save the model in bfloat16.")
        else:
            # Some architectures keep their routers' biases and their decay rates in float32.
            tensors[name] = tensor
    # Odd sizes go last, so that they put no other tensor out of alignment.
    in_order = dict(sorted(tensors.items(), key=lambda item: -math.gcd(item[1].nbytes, 8)))
    write_in_order(folder / "model.safetensors", in_order, Progress(f"writing vllm-{kind}", len(tensors)))
    if has_llamas_layout:
        # Its modules have the same names in every reader.
        ignored = [name.removesuffix(".weight") for name in left_float]
    else:
        ignored = _patterns(name for name, tensor in given.items() if len(tensor.shape) == 2 and name not in packed)
    changes: Json = {"dtype": dtype.name, "torch_dtype": dtype.name}
    changes |= {} if kind == FLOATS else {"quantization_config": quantization_config(kind, ignored)}
    write_json(folder / CONFIG, read_json(checkpoint / CONFIG) | changes)
    copy_side_files(checkpoint, folder, generation=True)
    if is_greedy(model.sampling):
        # vLLM does not read `do_sample`.
        write_json(folder / GENERATION_CONFIG, read_json(checkpoint / GENERATION_CONFIG) | {"temperature": 0.0})
    for name in (*model.companions, *(path.name for path in checkpoint.glob("*.jinja"))):
        shutil.copyfile(checkpoint / name, folder / name)
    notes = [FP8_NOTE] if kind == "fp8" else []
    if codes and _has_negative_scales(folder / "model.safetensors"):
        notes.append(SIGNED_NOTE)
    if left_float:
        notes.append(
            f"{len(left_float)} matrices stay in 16 bits, since their rows are not a multiple of {GROUPS[kind]}."
        )
    return notes


def _read(checkpoint: Path, params: Json) -> AnyModel:
    """The plan refuses the same, but it knows no config behind a URL."""
    model = read_with_family(checkpoint)
    if model.embeds or model.spec.model_type not in MODEL_TYPES:
        raise no_native_writer(model.spec)
    # A vision tower among the tensors is passed on, but MiniCPM-V's lies apart.
    if model.vision and not params[TEXT_ONLY]:
        refuse_losing_vision()
    return model


def _has_negative_scales(path: Path) -> bool:
    return any(each.whole().min() < 0 for name, each in read_safetensors(path).items() if name.endswith("weight_scale"))


def _patterns(names: Iterable[str]) -> list[str]:
    """For the modules that stay in floats. vLLM and transformers each put other levels before a module's name."""
    patterns = []
    for module in (name.removesuffix(".weight") for name in names):
        if part := OTHER_PART.search(module):
            patterns.append(rf"re:(.*\.)?{part[0]}\..*")
        else:
            tail = module[module.index("layers.") :] if "layers." in module else module.rpartition(".")[2]
            patterns.append(rf"re:(.*\.)?{re.escape(tail)}$")
    return list(dict.fromkeys(patterns))


def _parts(kind: str, given: Mapping[str, Tensor], name: str, matrix: Tensor, threads: int) -> dict[str, Tensor]:
    if kind == "int4":
        return int4_parts(matrix, threads)
    if kind == "fp8":
        return fp8_parts(matrix)
    return nvfp4_parts(matrix, [given[other] for other in siblings(name, given)])

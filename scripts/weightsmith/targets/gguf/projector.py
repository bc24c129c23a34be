"""MiniCPM-V's vision part as the projector file that libmtmd loads beside the language model."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import UserError
from weightsmith.model.checkpoint import Vision
from weightsmith.model.gguf.projector import (
    POSITIONS_A_SIDE,
    SINUSOIDS,
    VERSIONS,
    projector_file,
    projector_kind,
    projector_names,
)
from weightsmith.model.slices import cut, transposed
from weightsmith.model.tensors import F16, Array, Tensor
from weightsmith.model.vision import PIXEL_MEAN, PIXEL_SPREAD, SINUSOID_BASE, VisionSpec
from weightsmith.targets.gguf.container import TYPES, Writer, write_file
from weightsmith.targets.gguf.encoding import stored_type

# These are no operand of a matrix product, and ggml takes them in float32 alone.
ALWAYS_FLOAT32 = ("v.patch_embd.weight", "v.position_embd.weight", "resampler.query")


def write_projector(vision: Vision, folder: Path, model_kind: str, threads: int) -> None:
    """Writes MiniCPM-V's vision part, in the type that goes with the language model's."""
    kind = projector_kind(model_kind)
    wanted, file_type = TYPES[kind]
    writer = Writer(folder / projector_file(kind), "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_file_type(file_type)
    add_projector_settings(writer, vision.spec)
    tensors = {
        name: (tensor, TensorType.F32 if name in ALWAYS_FLOAT32 else stored_type(tensor, wanted))
        for name, tensor in _file_tensors(vision).items()
    }
    write_file(writer, tensors | {SINUSOIDS: (_sinusoids(vision.spec), TensorType.F16)}, "the projector", threads)


def add_projector_settings(writer: gguf.GGUFWriter, spec: VisionSpec) -> None:
    """Adds the vision part's keys, and refuses a tower that llama.cpp can't run."""
    if spec.positions_a_side != POSITIONS_A_SIDE:
        raise UserError(
            f"The vision tower has {spec.positions_a_side} positions a side, and llama.cpp takes only "
            f"{POSITIONS_A_SIDE}. Ask for another target."
        )
    writer.add_name(f"MiniCPM-V {spec.version} projector")
    writer.add_string("clip.projector_type", "resampler")
    for part, is_there in (("text_encoder", False), ("vision_encoder", True), ("minicpmv_projector", True)):
        writer.add_bool(f"clip.has_{part}", is_there)
    writer.add_int32("clip.minicpmv_version", VERSIONS[spec.version])
    writer.add_uint32("clip.minicpmv_query_num", spec.queries)
    writer.add_vision_image_size(spec.slice_size)
    writer.add_vision_patch_size(spec.patch_size)
    writer.add_vision_embedding_length(spec.hidden_size)
    writer.add_vision_feed_forward_length(spec.intermediate_size)
    writer.add_vision_block_count(spec.layers)
    writer.add_vision_head_count(spec.heads)
    writer.add_vision_attention_layernorm_eps(spec.norm_eps)
    # Required, and not used.
    writer.add_vision_projection_dim(0)
    writer.add_vision_image_mean([PIXEL_MEAN] * 3)
    writer.add_vision_image_std([PIXEL_SPREAD] * 3)
    # Without it llama.cpp silently takes quick GELU.
    writer.add_vision_use_gelu(True)


def _file_tensors(vision: Vision) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, tensor in vision.tensors.items():
        names = projector_names(name)
        whole = transposed(tensor) if name == "resampler.proj" else tensor
        tensors.update(zip(names, cut(whole, [whole.shape[0] // len(names)] * len(names)), strict=True))
    return tensors


def _sinusoids(spec: VisionSpec) -> Tensor:
    """llama.cpp computes these itself, but loads no file that lacks them."""
    quarter = spec.output_size // 4
    angles = np.outer(np.arange(POSITIONS_A_SIDE), float(SINUSOID_BASE) ** -(np.arange(quarter) / quarter))
    waves = np.hstack([np.sin(angles), np.cos(angles)]).astype(F16)

    def read(start: int, stop: int) -> Array:
        rows, columns = np.divmod(np.arange(start, stop), POSITIONS_A_SIDE)
        return np.hstack([waves[columns], waves[rows]])

    return Tensor((POSITIONS_A_SIDE**2, spec.output_size), F16, read, SINUSOIDS)

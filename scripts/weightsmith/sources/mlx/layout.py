"""Gives tensors that mlx-lm or mlx-vlm saved the names, axes and values that their publisher's checkpoint has.

Each change is the inverse of a `sanitize` method there. It is recognised by the tensors and not by the file's metadata,
which is lost when somebody saves the weights again.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.slices import transposed
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.mlx.axes import moved_axis, require_shape
from weightsmith.sources.mlx.matrices import (
    with_granites_shared_mlp,
    with_published_experts,
    with_whole_latent_projections,
)
from weightsmith.sources.mlx.names import published_names
from weightsmith.sources.weight_files import by_name

DEPTHWISE = re.compile(r".*(\.|\.[qkv]_|depthwise_)(conv1d|conv_1d|conv\.conv)\.weight")
PICTURE_INPUT = re.compile(r".*\.(patch_embedding|patch_conv|patch_embed\.proj)\.weight")
# Gemma's audio tower. Its kernels are 3 by 3.
SOUND_INPUT = re.compile(r".*\.subsample_conv_projection\..*\.conv\.weight")
COLOURS = 3
# transformers adds 1 to these as it runs, and MLX as it converts.
QWEN_NORMS = re.compile(r".*\.(input_layernorm|post_attention_layernorm|q_norm|k_norm)\.weight|.*model\.norm\.weight")
SHIFTED_NORMS = {
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), QWEN_NORMS),
    "step3p5": re.compile(r".*norm.*\.weight"),
}
GPT2_MATRIX = re.compile(r".*\.(c_attn|c_proj|c_fc)\.weight")


def without_mlx_layout(given: Mapping[str, Tensor], config: Json, notes: Notes) -> dict[str, Tensor]:
    """Returns the tensors as their publisher has them. Tensors that are not in MLX's layout stay the same objects."""
    text = Fields(config.get("text_config") or config, CONFIG)
    kind = text.text("model_type", str(config["model_type"])).removesuffix("_text")
    names = published_names(given, config, kind)
    tensors = by_name((names[name], _channels_first(names[name], tensor)) for name, tensor in given.items())
    if _has_mlx_values(given, kind):
        tensors = {name: _with_published_values(name, tensor, kind, text) for name, tensor in tensors.items()}
    tensors = with_whole_latent_projections(with_published_experts(tensors, kind))
    if kind == "granitemoehybrid":
        tensors = with_granites_shared_mlp(tensors)
    if changed := [name for name, tensor in given.items() if tensors.get(name) is not tensor]:
        notes.repaired(
            f"{len(changed)} tensors, such as {changed[0]}, are as mlx-lm or mlx-vlm saves them. They get back the "
            "names, axes and values that transformers expects."
        )
    return tensors


def _is_depthwise_in_mlx(name: str, tensor: Tensor) -> bool:
    return bool(DEPTHWISE.fullmatch(name)) and len(tensor.shape) == 3 and tensor.shape[1] > tensor.shape[2] == 1


def _channels_first(name: str, tensor: Tensor) -> Tensor:
    """MLX has a convolution's input channels on the last axis, and PyTorch on the second."""
    shape = tensor.shape
    takes_pictures = PICTURE_INPUT.fullmatch(name) and len(shape) > 3 and shape[-1] == COLOURS != shape[1]
    takes_sound = SOUND_INPUT.fullmatch(name) and len(shape) == 4 and shape[1] == shape[2] != shape[3]
    return moved_axis(tensor, -1, 1) if takes_pictures or takes_sound or _is_depthwise_in_mlx(name, tensor) else tensor


def _has_mlx_values(tensors: Mapping[str, Tensor], kind: str) -> bool:
    """Changed values do not show, so this goes by the sign that mlx-lm itself goes by."""
    if kind == "gpt2":
        fused = [tensor.shape for name, tensor in tensors.items() if name.endswith(".attn.c_attn.weight")]
        return any(shape[0] == 3 * shape[-1] for shape in fused)
    if kind == "step3p5":
        return any(".switch_mlp." in name for name in tensors)
    return any(_is_depthwise_in_mlx(name, tensor) for name, tensor in tensors.items())


def _with_published_values(name: str, tensor: Tensor, kind: str, settings: Fields) -> Tensor:
    if kind == "gpt2" and GPT2_MATRIX.fullmatch(name):
        return transposed(tensor)
    if kind in SHIFTED_NORMS and SHIFTED_NORMS[kind].fullmatch(name) and len(tensor.shape) == 1:
        # In float32, since the difference need not fit a 16-bit type.
        return replace(tensor, dtype=F32, read=lambda start, stop: tensor.read(start, stop).astype(F32) - 1)
    if kind == "falcon_h1" and (factors := _falcon_factors(name, tensor, settings)) is not None:
        return replace(
            tensor, dtype=F32, read=lambda start, stop: tensor.read(start, stop).astype(F32) / factors[start:stop]
        )
    return tensor


def _falcon_factors(name: str, tensor: Tensor, settings: Fields) -> Array | None:
    """What mlx-lm has multiplied each row of a matrix by. transformers applies these as it runs."""
    gate, down = settings.reals("mlp_multipliers", 2)
    by_module = {
        "embed_tokens": settings.real("embedding_multiplier"),
        "lm_head": settings.real("lm_head_multiplier"),
        **dict.fromkeys(("q_proj", "k_proj"), settings.real("attention_in_multiplier")),
        "o_proj": settings.real("attention_out_multiplier"),
        "in_proj": settings.real("ssm_in_multiplier"),
        "out_proj": settings.real("ssm_out_multiplier"),
        "gate_proj": gate,
        "down_proj": down,
    }
    module = name.removesuffix(".weight").rpartition(".")[2]
    if module not in by_module:
        return None
    factors = np.full(tensor.shape[0], by_module[module], F32)
    if module == "in_proj":
        inner, state = settings.size("mamba_d_ssm"), settings.size("mamba_n_groups") * settings.size("mamba_d_state")
        sections = (inner, inner, state, state, settings.size("mamba_n_heads"))
        require_shape(tensor, sum(sections) == len(factors))
        factors *= np.repeat(np.array(settings.reals("ssm_multipliers", len(sections)), F32), sections)
    return factors[:, None]

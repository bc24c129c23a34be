"""Lays a checkpoint out as Edge-LLM's exporter reads it. Tensors that need no change stay in the checkpoint's files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.grid import Grid
from weightsmith.model.names import CONFIG
from weightsmith.model.projections import is_projection, with_experts_apart
from weightsmith.model.quantized import packed
from weightsmith.model.tensors import F16, F32, Array, Tensor, widened
from weightsmith.quantize.kept import with_kept_codes
from weightsmith.targets.edgellm.support import GROUP, REMEDY, head_size, rope_of
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import in_groups
from weightsmith.targets.side_files import copy_side_files
from weightsmith.targets.staging import stage_weights

INT32 = np.dtype(np.int32)
CODES_A_WORD = 8
# The 4-bit kernel's tiles have this many outputs.
TILE_OUTPUTS = 64
# Eight zero points of 8, each stored less 1. The grid is symmetric, since the kernel has no zero point.
ZERO_POINTS = 0x77777777
QUANTIZATION = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}
# The exporter adds 1 to this norm's weights, as it does to the layers', and transformers does not.
MUSE_FINAL_NORM = "model.language_model.norm.weight"
# The exporter fails on a model that has no chat template. This one passes the messages on as they are.
PLAIN_TEMPLATE = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
# How transformers 5.14, which the exporter uses, spells the sizes of Gemma's layers with full attention.
FULL_ATTENTION_KEYS = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}


def stage_checkpoint(
    checkpoint: Path, model: AnyModel, codes: Mapping[str, Tensor] | None, folder: Path, threads: int
) -> None:
    """Fills `folder`. With `codes` it is a GPTQ folder, in which a matrix without any keeps its own or is rounded."""
    config = _respelled(read_json(checkpoint / CONFIG))
    if codes is not None:
        config |= {"dtype": F16.name, "torch_dtype": F16.name, "quantization_config": QUANTIZATION}
        tensors = _in_4_bits(model, codes, threads)
    elif config.get("text_config", config).get("enable_moe_block"):
        # The exporter has no rule that brings Gemma's float experts to their modules, and would skip them.
        tensors = {name.replace(".experts.", ".moe_block.experts."): t for name, t in with_experts_apart(model).items()}
    else:
        tensors = dict(model.tensors)
    if model.spec.model_type == "muse_glimmer":
        tensors[MUSE_FINAL_NORM] = _less_one(model.tensors[MUSE_FINAL_NORM])
    folder.mkdir()
    stage_weights(tensors, model.tensors, folder)
    write_json(folder / CONFIG, config)
    copy_side_files(checkpoint, folder, generation=True)
    if not model.tokenizer.chat_templates:
        (folder / "chat_template.jinja").write_text(PLAIN_TEMPLATE)


def _less_one(norm: Tensor) -> Tensor:
    return replace(norm, dtype=F32, read=lambda start, stop: widened(norm.read(start, stop)) - 1)


def _respelled(config: Json) -> Json:
    """Returns the config in the words that the exporter reads."""
    if "text_config" in config:
        return config | {"text_config": _respelled(config["text_config"])}
    text = dict(config)
    for layer in (text.pop("per_layer_config", None) or {}).values():
        text |= {older: layer[key] for key, older in FULL_ATTENTION_KEYS.items() if key in layer}
    if alpha := (rope := rope_of(text)).get("alpha"):
        size = head_size(text)
        theta = rope.get("rope_theta", text.get("rope_theta")) * alpha ** (size / (size - 2))
        text.pop("rope_scaling", None)
        text |= {"rope_theta": theta, "rope_parameters": {"rope_type": "default", "rope_theta": theta}}
    return text


def _in_4_bits(model: AnyModel, codes: Mapping[str, Tensor], threads: int) -> dict[str, Tensor]:
    """A matrix that the kernel's tiles do not fit keeps 16 bits, as the exporter then expects."""
    given = with_experts_apart(model)
    fitting = {
        name: tensor
        for name, tensor in given.items()
        if is_projection(name, tensor) and tensor.shape[0] % TILE_OUTPUTS == 0 and tensor.shape[1] % GROUP == 0
    }
    codes = with_kept_codes(codes, fitting, Grid(GROUP, F16.name), threads)
    tensors: dict[str, Tensor] = {}
    for name, tensor in given.items():
        if name in fitting:
            parts = _gptq_parts(narrowed(codes.get(name, tensor), F16, f"{REMEDY}."), threads)
            tensors |= {f"{name.removesuffix('.weight')}.{part}": each for part, each in parts.items()}
        else:
            tensors[name] = narrowed(tensor, F16, f"{REMEDY}.") if model.dtype == F32 else tensor
    return tensors


def _gptq_parts(matrix: Tensor, threads: int) -> dict[str, Tensor]:
    (outputs, inputs), rounded = matrix.shape, in_groups(matrix, GROUP, F16, threads)

    def words(start: int, stop: int) -> Array:
        pairs = packed(rounded().codes[:, CODES_A_WORD * start : CODES_A_WORD * stop])
        return np.ascontiguousarray(pairs).view("<i4").T

    def scales(start: int, stop: int) -> Array:
        return rounded().scales[:, start:stop].T

    def zeros(start: int, stop: int) -> Array:
        return np.full((stop - start, outputs // CODES_A_WORD), ZERO_POINTS, INT32)

    def groups(start: int, stop: int) -> Array:
        return np.arange(start, stop, dtype=INT32) // GROUP

    return {
        "qweight": Tensor((inputs // CODES_A_WORD, outputs), INT32, words, matrix.origin),
        "scales": Tensor((inputs // GROUP, outputs), F16, scales, matrix.origin),
        "qzeros": Tensor((inputs // GROUP, outputs // CODES_A_WORD), INT32, zeros, matrix.origin),
        "g_idx": Tensor((inputs,), INT32, groups, matrix.origin),
    }

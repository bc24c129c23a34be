"""Reads a checkpoint by TensorRT-LLM's rules, with none of the writer's tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.decoded import Decoded
from weightsmith.evaluate.checks.tensors import CHECK, Stored, check_tensor, nearest, searched_4_bits
from weightsmith.evaluate.formats.trtllm.groups import dequantized, group_size
from weightsmith.model.grid import Grid
from weightsmith.model.names import EMBEDDING, FINAL_NORM, HEAD
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.slices import cut, rows, side_by_side, stacked
from weightsmith.model.tensors import F32, Array, DType, Tensor
from weightsmith.records.verdict import CheckFailed

MODEL_TYPES = {"LlamaForCausalLM": "llama", "Phi3ForCausalLM": "phi3", "Qwen2ForCausalLM": "qwen2"}
LLAMA3_DEFAULTS = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL_CONTEXT: 8192}
WEIGHT_ONLY_BITS = {"W8A16": 8, "W4A16": 4}


def read_trtllm(folder: Path, stated: Json) -> Decoded:
    """Returns the settings and the tensors, joined from all ranks, under transformers' names."""
    config = _transformers_config(stated)
    ranks = _Ranks(folder, stated)
    tensors = {
        EMBEDDING: ranks.copied("transformer.vocab_embedding.weight"),
        FINAL_NORM: ranks.copied("transformer.ln_f.weight"),
    }
    for number in range(config["num_hidden_layers"]):
        layer = _layer(ranks, f"transformer.layers.{number}", config, stated)
        tensors |= {f"model.layers.{number}.{name}": stored for name, stored in layer}
    head = ranks.joined("lm_head.weight", ranks.take("lm_head.weight"))
    tensors[HEAD] = replace(head, tensor=rows(head.tensor, 0, min(config["vocab_size"], head.tensor.shape[0])))
    ranks.refuse_the_rest()
    return Decoded("TensorRT-LLM", config, tensors)


def _transformers_config(stated: Json) -> Json:
    model_type, heads = MODEL_TYPES[stated["architecture"]], stated["num_attention_heads"]
    long_rope = model_type == "phi3" and "longrope_scaling_short_factors" in stated
    fixed = {
        "hidden_act": (stated.get("hidden_act", "gelu"), "swiglu" if model_type == "phi3" else "silu"),
        "position_embedding_type": (
            stated.get("position_embedding_type"),
            "long_rope" if long_rope else "rope_gpt_neox",
        ),
    }
    for key, (found, needed) in fixed.items():
        if found != needed:
            raise CheckFailed("hyperparameters", f"{key} is {found}, and this model needs {needed}.")
    config = {
        "model_type": model_type,
        **{key: stated[key] for key in ("vocab_size", "hidden_size", "num_hidden_layers", "max_position_embeddings")},
        "intermediate_size": stated.get("intermediate_size", 4 * stated["hidden_size"]),
        "num_attention_heads": heads,
        "num_key_value_heads": stated.get("num_key_value_heads", heads),
        "head_dim": stated.get("head_size", stated["hidden_size"] // heads),
        "rms_norm_eps": stated.get("norm_epsilon", 1e-5),
        "rope_theta": stated.get("rotary_base", 10000.0),
        "tie_word_embeddings": False,
        "pad_token_id": None,
    }
    if long_rope:
        lists = {f"{which}_factor": stated[f"longrope_scaling_{which}_factors"] for which in ("short", "long")}
        config |= {"rope_scaling": {"rope_type": "longrope", **lists}, ORIGINAL_CONTEXT: stated[ORIGINAL_CONTEXT]}
    elif scaling := dict(stated.get("rotary_scaling") or {}):
        kind = scaling.pop("type", None) or scaling["rope_type"]
        config["rope_scaling"] = (LLAMA3_DEFAULTS if kind == "llama3" else {}) | scaling | {"rope_type": kind}
    return config


class _Ranks:
    def __init__(self, folder: Path, stated: Json) -> None:
        self.count: int = stated.get("mapping", {}).get("tp_size", 1)
        self._files = [read_safetensors(folder / f"rank{rank}.safetensors") for rank in range(self.count)]
        self._dtype, self._group = np.dtype(stated["dtype"]), group_size(stated.get("quantization", {}))

    def take(self, name: str) -> list[Tensor]:
        """One for each rank."""
        if not self._is_grouped(name):
            return self._take(name, self._dtype)
        module = name.removesuffix(".weight")
        scales = [self._take(f"{module}.{part}_scaling_factor", self._dtype) for part in ("weights", "prequant")]
        parts = zip(self._take(name, np.dtype(np.int8)), *scales, strict=True)
        return [dequantized(name, pairs, own, of_input, self._group) for pairs, own, of_input in parts]

    def _take(self, name: str, dtype: DType) -> list[Tensor]:
        if any(name not in file or file[name].dtype != dtype for file in self._files):
            raise CheckFailed(CHECK, f"{name} is missing from a rank, or is not {dtype}.")
        return [file.pop(name) for file in self._files]

    def _is_grouped(self, label: str) -> bool:
        return bool(self._group and re.search(r"\.(attention|mlp)\.\w+\.weight", label))

    def joined(self, label: str, parts: list[Tensor], *, by_columns: bool = False) -> Stored:
        tensor = side_by_side(parts, label) if by_columns else stacked(parts)
        if self._is_grouped(label):
            return Stored(label, tensor, searched_4_bits(self._group), Grid(self._group, self._dtype.name))
        return Stored(label, tensor, nearest(self._dtype))

    def distinct(self, label: str, parts: list[Tensor], count: int) -> Stored:
        """Where there are only `count` shares, neighbouring ranks must hold copies."""
        copies = max(1, len(parts) // count)
        for rank, part in enumerate(parts):
            if rank % copies:
                copy = Stored(f"{label} in rank {rank}", part, nearest(part.dtype))
                check_tensor(f"its copy in rank {rank - 1}", parts[rank - 1], copy)
        return self.joined(label, parts[::copies])

    def copied(self, name: str) -> Stored:
        return self.distinct(name, self.take(name), 1)

    def refuse_the_rest(self) -> None:
        if left := [name for file in self._files for name in file]:
            raise CheckFailed(CHECK, f"{left[0]} is in the checkpoint, and TensorRT-LLM would ignore it.")


def _layer(ranks: _Ranks, layer: str, config: Json, stated: Json) -> Iterator[tuple[str, Stored]]:
    yield "input_layernorm.weight", ranks.copied(f"{layer}.input_layernorm.weight")
    yield "post_attention_layernorm.weight", ranks.copied(f"{layer}.post_layernorm.weight")
    heads = [config["num_attention_heads"], config["num_key_value_heads"], config["num_key_value_heads"]]
    sizes = [max(1, count // ranks.count) * config["head_dim"] for count in heads]
    for part in ("weight", "bias") if stated.get("attn_bias") else ("weight",):
        label = f"{layer}.attention.qkv.{part}"
        if (found := (whole := ranks.take(label))[0].shape[0]) != sum(sizes):
            raise CheckFailed(CHECK, f"{label} has {found} rows, and the config makes {sum(sizes)}.")
        pieces = zip(*(cut(tensor, sizes) for tensor in whole), strict=True)
        for letter, count, shares in zip("qkv", heads, pieces, strict=True):
            yield f"self_attn.{letter}_proj.{part}", ranks.distinct(label, list(shares), count)
    for name, module in (("self_attn.o_proj", "attention.dense"), ("mlp.down_proj", "mlp.proj")):
        label = f"{layer}.{module}.weight"
        yield f"{name}.weight", ranks.joined(label, ranks.take(label), by_columns=True)
    activated = ranks.take(label := f"{layer}.mlp.fc.weight")
    if config["model_type"] == "phi3":
        # swiglu multiplies the first half by the activated second one.
        halves = [cut(tensor, [tensor.shape[0] // 2] * 2) for tensor in activated]
        yield "mlp.up_proj.weight", ranks.joined(label, [first for first, _ in halves])
        activated = [second for _, second in halves]
    else:
        yield "mlp.up_proj.weight", ranks.joined(f"{layer}.mlp.gate.weight", ranks.take(f"{layer}.mlp.gate.weight"))
    yield "mlp.gate_proj.weight", ranks.joined(label, activated)


def as_built(tensors: dict[str, Stored], stated: Json) -> dict[str, Tensor]:
    """Returns the weights with the rounding that trtllm-build applies to each rank's projections."""
    bits = WEIGHT_ONLY_BITS.get(stated.get("quantization", {}).get("quant_algo"))
    weights = {name: stored.tensor for name, stored in tensors.items()}
    for name in weights:
        if bits and name.endswith("_proj.weight"):
            shares = stated["mapping"]["tp_size"] if name.endswith(("o_proj.weight", "down_proj.weight")) else 1
            weights[name] = _rounded(weights[name], bits, shares)
    return weights


def _rounded(tensor: Tensor, bits: int, shares: int) -> Tensor:
    reach = 2 ** (bits - 1)

    def read(start: int, stop: int) -> Array:
        values = tensor.read(start, stop).astype(F32).reshape(stop - start, shares, -1)
        scales = np.abs(values).max(axis=2, keepdims=True) / reach
        steps = values / np.where(scales == 0, 1, scales)
        codes = np.trunc(steps + np.copysign(F32.type(0.5), steps)).clip(-reach, reach - 1)
        rounded: Array = (codes * scales.astype(tensor.dtype).astype(F32)).reshape(stop - start, -1)
        return rounded

    return replace(tensor, dtype=F32, read=read)

"""Reads MLC's shards by its rules, with none of the writer's tables."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.checks.tensors import CHECK, Stored, nearest, within_steps
from weightsmith.model.grid import Grid
from weightsmith.model.slices import cut
from weightsmith.model.tensors import BF16, F32, Array, Tensor, file_tensor
from weightsmith.records.verdict import CheckFailed

GROUP, MIDDLE = 32, 7
# What seven steps gain from a scale in bfloat16, and a quotient in float16.
SLACK = MIDDLE * 2**-8 + 2**-6
MODULES = {
    "transformer.embd": "model.embed_tokens",
    "transformer.norm": "model.norm",
    "ln": "input_layernorm",
    "mixer.out_proj": "self_attn.o_proj",
}
ATTENTION_STACKS = {"phi3": "mixer.qkv_proj", "qwen2": "self_attn.c_attn", "qwen3": "self_attn.c_attn"}


def read_tensors(folder: Path, config: Json) -> dict[str, Stored]:
    """Returns the decoded tensors under Llama's names, with q, k, v, gate and up apart."""
    phi3 = config["model_type"] == "phi3"
    keys = config["num_key_value_heads"] * config["head_dim"]
    attention = {"q_proj": config["num_attention_heads"] * config["head_dim"], "k_proj": keys, "v_proj": keys}
    stacks = {
        ATTENTION_STACKS.get(config["model_type"], "self_attn.qkv_proj"): {
            f"self_attn.{n}": s for n, s in attention.items()
        },
        "mlp.gate_up_proj": dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), config["intermediate_size"]),
    }
    tensors = {}
    for name, stored in _decoded(_records(folder), config).items():
        module, _, part = name.rpartition(".")
        prefix = ""
        if layer := re.fullmatch(r"transformer\.h\.(\d+)\.(.+)" if phi3 else r"model\.layers\.(\d+)\.(.+)", module):
            prefix, module = f"model.layers.{layer[1]}.", layer[2]
        sizes = stacks.get(module, {MODULES.get(module, module) if phi3 else module: stored.tensor.shape[0]})
        if sum(sizes.values()) != stored.tensor.shape[0]:
            raise CheckFailed(CHECK, f"{stored.label} has {stored.tensor.shape[0]} rows, and the config makes {sizes}.")
        for module, piece in zip(sizes, cut(stored.tensor, list(sizes.values())), strict=True):
            tensors[f"{prefix}{module}.{part}"] = replace(stored, tensor=piece)
    return tensors


def _records(folder: Path) -> dict[str, Tensor]:
    index = read_json(folder / "tensor-cache.json")
    if index != read_json(folder / "ndarray-cache.json"):
        raise CheckFailed(CHECK, "tensor-cache.json and ndarray-cache.json differ.")
    tensors = {}
    for shard in index["records"]:
        for record in shard["records"]:
            halved = (record["dtype"], record["format"]) == ("float32", "f32-to-bf16")
            place = (folder / shard["dataPath"], record["byteOffset"], tuple(record["shape"]))
            tensors[record["name"]] = file_tensor(*place, BF16 if halved else np.dtype(record["dtype"]), record["name"])
    return tensors


def check_shard_sums(folder: Path) -> None:
    """Checks each shard's MD5 sum, as MLC does when it downloads a model."""
    for shard in read_json(folder / "tensor-cache.json")["records"]:
        with (folder / shard["dataPath"]).open("rb") as handle:
            digest = hashlib.file_digest(handle, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
            if (digest, handle.tell()) != (shard["md5sum"], shard["nbytes"]):
                raise CheckFailed(CHECK, f"{shard['dataPath']} does not have the MD5 sum and size in its index.")


def _decoded(records: dict[str, Tensor], config: Json) -> dict[str, Stored]:
    widths: Json = {"down_proj": config["intermediate_size"]}
    widths |= dict.fromkeys(("o_proj", "out_proj"), config["num_attention_heads"] * config["head_dim"])
    tensors = {}
    for name, tensor in records.items():
        module, _, part = name.rpartition(".")
        if part == "q_weight" and f"{module}.q_scale" in records:
            width = widths.get(module.rpartition(".")[2]) or config["hidden_size"]
            decoded = _dequantized(tensor, records[f"{module}.q_scale"], width)
            grid = Grid(GROUP, records[f"{module}.q_scale"].dtype.name, zero=MIDDLE, signed_scales=True)
            rounding = within_steps("4-bit groups", GROUP, MIDDLE, SLACK)
            tensors[f"{module}.weight"] = Stored(name, decoded, rounding, grid)
        elif part != "q_scale":
            tensors[name] = Stored(name, tensor, nearest(tensor.dtype))
    return tensors


def _dequantized(words: Tensor, scales: Tensor, width: int) -> Tensor:
    def read(start: int, stop: int) -> Array:
        # A word's first code is in its lowest bits, and so in its first byte's lower half.
        pairs = words.read(start, stop).view(np.uint8).astype(np.uint16)
        codes = ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)
        steps = codes.reshape(stop - start, -1, GROUP).astype(F32) - MIDDLE
        values: Array = (steps * scales.read(start, stop).astype(F32)[..., None]).reshape(stop - start, -1)
        return values[:, :width]

    return Tensor((words.shape[0], width), F32, read, words.origin)

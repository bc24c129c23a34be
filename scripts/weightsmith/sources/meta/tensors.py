"""Meta's tensors: joined from their shards, renamed, and with the rows of q and k in transformers' order."""

import re
from collections.abc import Mapping, Sequence

from weightsmith.base.errors import UserError
from weightsmith.model.slices import side_by_side, stacked
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import Tensor, pairs_to_halves

META_EMBEDDING = "tok_embeddings.weight"
MODULES = {"tok_embeddings": "model.embed_tokens", "norm": "model.norm", "output": "lm_head"}
LAYER_MODULES = {
    "attention.wq": "self_attn.q_proj",
    "attention.wk": "self_attn.k_proj",
    "attention.wv": "self_attn.v_proj",
    "attention.wo": "self_attn.o_proj",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w2": "mlp.down_proj",
    "feed_forward.w3": "mlp.up_proj",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
}
SPLIT_BY_COLUMNS = (".wo.weight", ".w2.weight")


def from_meta(tensors: Mapping[str, Tensor], spec: Spec) -> dict[str, Tensor]:
    """Returns Meta's tensors under transformers' names, with q and k in its order.

    A name that is not Meta's stays, to be refused with the other strangers.
    """
    converted = {}
    for name, tensor in tensors.items():
        if name.endswith((".wq.weight", ".wk.weight")):
            tensor = pairs_to_halves(tensor, spec.head_dim)
        module, _, part = name.rpartition(".")
        if (layer := re.fullmatch(r"(layers\.\d+)\.(.+)", module)) and layer[2] in LAYER_MODULES:
            module = f"model.{layer[1]}.{LAYER_MODULES[layer[2]]}"
        converted[f"{MODULES.get(module, module)}.{part}"] = tensor
    return converted


def join_shards(shards: Mapping[str, Mapping[str, Tensor]], hidden_size: int, kv_heads: int) -> dict[str, Tensor]:
    """Joins the tensors of Meta's files. Every file has every name, and a slice of each matrix."""
    joined = {}
    for name in dict.fromkeys(name for shard in shards.values() for name in shard):
        if lacking := [file for file, shard in shards.items() if name not in shard]:
            raise UserError(f"{lacking[0]}: {name} is missing, though other shards have it. Download it again.")
        parts = [shard[name] for shard in shards.values()]
        first = parts[0]
        if odd := [part for part in parts if (part.shape, part.dtype) != (first.shape, first.dtype)]:
            raise UserError(f"{odd[0].origin} does not match {first.origin}. Use the shards of one model.")
        if name.endswith((".wk.weight", ".wv.weight")):
            # With more shards than key-value heads, neighbours hold copies of one head.
            parts = parts[:: max(1, len(parts) // kv_heads)]
        if len(parts) == 1 or len(first.shape) != 2 or not first.size:
            joined[name] = first
        # Llama 1 and 2 split the embedding by columns, and Llama 3 by rows.
        elif name.endswith(SPLIT_BY_COLUMNS) or (name == META_EMBEDDING and first.shape[1] != hidden_size):
            joined[name] = side_by_side(parts, _origin(parts, name))
        else:
            joined[name] = stacked(parts, _origin(parts, name))
    return joined


def _origin(parts: Sequence[Tensor], name: str) -> str:
    first, last = (part.origin.partition(": ")[0] for part in (parts[0], parts[-1]))
    return f"{first} to {last}: {name}"

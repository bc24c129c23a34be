"""One rank's tensors, under TensorRT-LLM's names."""

from collections.abc import Mapping

import numpy as np

from weightsmith.model.names import EMBEDDING, FINAL_NORM, HEAD
from weightsmith.model.native import Model
from weightsmith.model.slices import columns, rows, stacked, unfused
from weightsmith.model.tensors import Tensor, array_tensor


def rank_tensors(model: Model, quantized: Mapping[str, Tensor], rank: int, ranks: int) -> dict[str, Tensor]:
    """Returns this rank's share of each tensor, with codes in the place of the matrices that have them."""
    spec, source = model.spec, {**unfused(model.spec, model.tensors), **quantized}

    def own_rows(tensor: Tensor, shares: int = ranks) -> Tensor:
        # With fewer shares than ranks, neighbouring ranks hold the same one.
        share, size = rank * shares // ranks, tensor.shape[0] // shares
        return rows(tensor, share * size, (share + 1) * size)

    def own_columns(tensor: Tensor) -> Tensor:
        size = tensor.shape[1] // ranks
        return columns(tensor, rank * size, (rank + 1) * size)

    tensors = {"transformer.vocab_embedding.weight": source[EMBEDDING]}
    for number in range(spec.layers):
        old, new = f"model.layers.{number}", f"transformer.layers.{number}"
        tensors[f"{new}.input_layernorm.weight"] = source[f"{old}.input_layernorm.weight"]
        for part in ("weight", "bias") if spec.family.fixed_biases else ("weight",):
            q, k, v = (source[f"{old}.self_attn.{letter}_proj.{part}"] for letter in "qkv")
            shares = min(ranks, spec.kv_heads)
            tensors[f"{new}.attention.qkv.{part}"] = stacked([own_rows(q), own_rows(k, shares), own_rows(v, shares)])
        tensors[f"{new}.attention.dense.weight"] = own_columns(source[f"{old}.self_attn.o_proj.weight"])
        tensors[f"{new}.post_layernorm.weight"] = source[f"{old}.post_attention_layernorm.weight"]
        gate, up = (own_rows(source[f"{old}.mlp.{name}_proj.weight"]) for name in ("gate", "up"))
        # TensorRT-LLM activates `fc` and not `gate`, and of a fused `fc` the second half.
        mlp = {"fc": stacked([up, gate])} if spec.family.fused else {"fc": gate, "gate": up}
        mlp["proj"] = own_columns(source[f"{old}.mlp.down_proj.weight"])
        tensors |= {f"{new}.mlp.{name}.weight": tensor for name, tensor in mlp.items()}
    tensors["transformer.ln_f.weight"] = source[FINAL_NORM]
    # 0.12 can't load a tied head, so it is written out.
    head = source[EMBEDDING if spec.tied else HEAD]
    padding = np.zeros((-spec.vocab_size % ranks, spec.hidden_size), head.dtype)
    tensors["lm_head.weight"] = own_rows(stacked([head, array_tensor(padding, head.origin)]))
    return tensors

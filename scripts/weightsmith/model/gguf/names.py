"""GGUF's names for the canonical tensors."""

from typing import TYPE_CHECKING

# So that a family's code is not in the key of a step that needs none.
if TYPE_CHECKING:
    from weightsmith.model.spec import Spec

MODULES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}

ROPE_DIVISORS = "rope_freqs.weight"
ROPE_LISTS = {"long_factor": "rope_factors_long.weight", "short_factor": "rope_factors_short.weight"}
ROPE_TENSORS = (ROPE_DIVISORS, *ROPE_LISTS.values())
MODEL_FILE, IMATRIX_FILE, MIX_FILE = "model.gguf", "imatrix.gguf", "mix.json"
LOSSES_FILE, CURVE_FILE = "losses.json", "curve.json"
# After a tensor's name in the importance matrix.
COLUMNS, COUNTS = ".in_sum2", ".counts"
MXFP4_EXPERTS = r"ffn_(gate|up|down)_exps\.weight"
MXFP4_EXPERTS_KEY = "weightsmith.mxfp4_experts"
DEQUANTIZED_KEY = "weightsmith.dequantized_from"


def gguf_name(name: str) -> str:
    """Returns llama.cpp's name for a tensor of a family's checkpoint."""
    module, part = name.rsplit(".", 1)
    if not module.startswith("model.layers."):
        return f"{MODULES[module]}.{part}"
    layer, module = module.removeprefix("model.layers.").split(".", 1)
    return f"blk.{layer}.{MODULES[module]}.{part}"


def is_interleaved(spec: "Spec", name: str) -> bool:
    """Returns whether llama.cpp wants this tensor's rotary pairs as neighbouring rows."""
    return spec.family.gguf_interleaves_rope and name.split(".")[-2] in ("q_proj", "k_proj")

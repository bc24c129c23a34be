"""Phi-3, Phi-3.5 and Phi-4."""

from weightsmith.model.family import Family

FAMILY = Family(
    model_type="phi3",
    architecture="Phi3ForCausalLM",
    gguf_architecture="phi3",
    gguf_rope_kinds=("default", "longrope"),
    gguf_own_head_dim=False,
    fused={"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")},
    partial_rope=True,
    sliding_window=True,
    defaults={"rms_norm_eps": 1e-5, "max_position_embeddings": 4096},
)

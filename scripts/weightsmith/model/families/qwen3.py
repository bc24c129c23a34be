"""Qwen3's dense models."""

from weightsmith.model.family import ATTENTION, Family

FAMILY = Family(
    model_type="qwen3",
    architecture="Qwen3ForCausalLM",
    gguf_architecture="qwen3",
    biases={"attention_bias": ATTENTION},
    head_norms=True,
    defaults={"rms_norm_eps": 1e-6, "max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128},
)

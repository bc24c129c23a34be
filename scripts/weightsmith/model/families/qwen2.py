"""Qwen1.5, Qwen2 and Qwen2.5."""

from weightsmith.model.family import Family

FAMILY = Family(
    model_type="qwen2",
    architecture="Qwen2ForCausalLM",
    gguf_architecture="qwen2",
    gguf_own_head_dim=False,
    fixed_biases=("q_proj", "k_proj", "v_proj"),
    defaults={"rms_norm_eps": 1e-6, "max_position_embeddings": 32768, "num_key_value_heads": 32},
)

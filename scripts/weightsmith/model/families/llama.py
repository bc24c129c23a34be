"""Llama 1 to 3.3, and the models that share its layout, such as SmolLM."""

from weightsmith.model.family import ATTENTION, MLP, Family

FAMILY = Family(
    model_type="llama",
    architecture="LlamaForCausalLM",
    gguf_architecture="llama",
    gguf_interleaves_rope=True,
    gguf_rope_kinds=("default", "linear", "yarn", "llama3", "longrope"),
    biases={"attention_bias": ATTENTION, "mlp_bias": MLP},
    defaults={"rms_norm_eps": 1e-6, "max_position_embeddings": 2048},
)

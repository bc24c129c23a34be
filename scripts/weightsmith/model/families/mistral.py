"""Mistral, which is Llama with a sliding window."""

from dataclasses import replace

from weightsmith.model.families import llama

FAMILY = replace(
    llama.FAMILY,
    model_type="mistral",
    architecture="MistralForCausalLM",
    biases={},
    sliding_window=True,
    defaults={
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
)

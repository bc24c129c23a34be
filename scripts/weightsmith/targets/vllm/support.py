"""The architectures outside the families that can be written for vLLM. Needs no numpy, so the host can plan with it."""

from weightsmith.model.description import Description

# Each has a tested miniature. Others have linear layers under names that we don't know.
FOREIGN_TYPES = (
    *("gemma3", "gemma3_text", "gemma4", "gemma4_text", "lfm2", "ministral3", "mistral3", "nemotron_h"),
    *("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text", "qwen3_vl", "smollm3"),
)


def takes_foreign(spec: Description) -> bool:
    return spec.model_type in FOREIGN_TYPES and not spec.embeds

"""What llama.cpp makes of special tokens, whatever a file says."""

from collections.abc import Sequence

# llama.cpp stops at these whatever the file says.
STOP_SPELLINGS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
)
CHANNEL_STOPS = ("<|return|>", "<|call|>", "<|calls|>", "<|flush|>")
STOP_KEYS = ("tokenizer.ggml.eos_token_id", "tokenizer.ggml.eom_token_id", "tokenizer.ggml.eot_token_id")
NEVER_STRIPPING = ("<unk>", "<s>", "<|endoftext|>")


def strips_spaces(model_name: str, token: str) -> bool:
    """Whether llama.cpp lets a special token take the spaces after it, which it decides by `general.name`."""
    return any(mark in model_name.lower() for mark in ("phi-3", "phi3")) and token not in NEVER_STRIPPING


def stops_by_spelling(tokens: Sequence[str]) -> list[int]:
    """In a model with gpt-oss's channels, `<|end|>` only closes the reasoning."""
    has_channels = {"<|return|>", "<|call|>"} <= set(tokens) or {"<|calls|>", "<|flush|>"} <= set(tokens)
    spellings = {*STOP_SPELLINGS, *CHANNEL_STOPS} - {"<|end|>"} if has_channels else set(STOP_SPELLINGS)
    return [id_ for id_, token in enumerate(tokens) if token in spellings]

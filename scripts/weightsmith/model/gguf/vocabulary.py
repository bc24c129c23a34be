"""What llama.cpp makes of special tokens, whatever a file says."""

import re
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
# These are for filling in code, and llama.cpp stops at their tokens too.
INFILL_STOP_KEYS = tuple(f"tokenizer.ggml.fim_{role}_token_id" for role in ("pad", "rep", "sep"))
INFILL_OPENING = re.compile(r"▁?<(PRE|.*fim.(prefix|begin).?|\|(code_)?prefix\|)>")
NEVER_STRIPPING = ("<unk>", "<s>", "<|endoftext|>")


def strips_spaces(model_name: str, token: str) -> bool:
    """Returns whether llama.cpp lets a special token take the spaces after it, as it decides by `general.name`."""
    return any(mark in model_name.lower() for mark in ("phi-3", "phi3")) and token not in NEVER_STRIPPING


def stop_keys(tokens: Sequence[str]) -> tuple[str, ...]:
    """Returns the keys that can name a stop id. A model that can't fill in code has no other use for three more."""
    return STOP_KEYS if any(map(INFILL_OPENING.fullmatch, tokens)) else (*STOP_KEYS, *INFILL_STOP_KEYS)


def stops_by_spelling(tokens: Sequence[str]) -> list[int]:
    """Returns the ids at which llama.cpp always stops. With gpt-oss's channels, `<|end|>` is not one."""
    has_channels = {"<|return|>", "<|call|>"} <= set(tokens) or {"<|calls|>", "<|flush|>"} <= set(tokens)
    spellings = {*STOP_SPELLINGS, *CHANNEL_STOPS} - {"<|end|>"} if has_channels else set(STOP_SPELLINGS)
    return [id_ for id_, token in enumerate(tokens) if token in spellings]

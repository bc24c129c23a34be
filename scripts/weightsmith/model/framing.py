"""The token ids with which a checkpoint's texts begin and end."""

from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import read_json


def opening_ids(tokenizer: tokenizers.Tokenizer) -> list[int]:
    """Returns what the tokenizer puts before every text, such as a BOS."""
    framed = tokenizer.encode("a")
    return list(framed.ids[: framed.special_tokens_mask.index(0)]) if 0 in framed.special_tokens_mask else []


def stop_ids_of(checkpoint: Path) -> list[int]:
    """Returns the ids that end an answer."""
    stated = read_json(checkpoint / "generation_config.json").get("eos_token_id", [])
    return stated if isinstance(stated, list) else [stated]

"""The calibration text as the model reads it."""

from pathlib import Path

import tokenizers

from weightsmith.model.framing import opening_ids
from weightsmith.model.names import TOKENIZER

WINDOW_TOKENS = 512
# A window costs a pass over all weights and Hessians, however short it is. So a last one needs this share of the text.
LEAST_SHARE_OF_REST = 0.02


def calibration_windows(inputs: Path, context: int | None) -> list[list[int]]:
    """Cuts a step's input `calibration` into windows of token ids, each of which opens as a text does."""
    tokenizer = tokenizers.Tokenizer.from_file(str(inputs / "checkpoint" / TOKENIZER))
    (text,) = (inputs / "calibration").iterdir()
    ids = tokenizer.encode(text.read_text(encoding="utf-8"), add_special_tokens=False).ids
    opening = opening_ids(tokenizer)
    step = max(min(WINDOW_TOKENS, context or WINDOW_TOKENS) - len(opening), 1)
    if (rest := len(ids) % step) < LEAST_SHARE_OF_REST * len(ids):
        ids = ids[: len(ids) - rest]
    return [opening + ids[start : start + step] for start in range(0, len(ids), step)]

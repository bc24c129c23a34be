"""Between ids and text, with the source's tokenizer."""

from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.reference.answers import Question
from weightsmith.records.verdict import Answer


def opening_ids(tokenizer: tokenizers.Tokenizer) -> list[int]:
    """What it puts before every text, such as a BOS."""
    framed = tokenizer.encode("a")
    return list(framed.ids[: framed.special_tokens_mask.index(0)]) if 0 in framed.special_tokens_mask else []


def stop_ids_of(checkpoint: Path) -> list[int]:
    stated = read_json(checkpoint / "generation_config.json").get("eos_token_id", [])
    return stated if isinstance(stated, list) else [stated]


def spelled(questions: list[Question], answers: list[list[int]], folder: Path) -> list[Answer]:
    decode = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    return [
        Answer(question.text, decode(question.source_answer), decode(answer))
        for question, answer in zip(questions, answers, strict=False)
    ]

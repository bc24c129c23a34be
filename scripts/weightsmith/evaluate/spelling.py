"""Between ids and text, with the source's tokenizer."""

from pathlib import Path

import tokenizers

from weightsmith.evaluate.answers import Question
from weightsmith.jsonfiles import Json


def opening_ids(tokenizer: tokenizers.Tokenizer) -> list[int]:
    """What it puts before every text, such as a BOS."""
    framed = tokenizer.encode("a")
    return list(framed.ids[: framed.special_tokens_mask.index(0)]) if 0 in framed.special_tokens_mask else []


def spelled(questions: list[Question], answers: list[list[int]], folder: Path) -> list[Json]:
    decode = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    return [
        {"prompt": question.text, "source": decode(question.source_answer), "artifact": decode(answer)}
        for question, answer in zip(questions, answers, strict=False)
    ]

"""Between ids and text, with the source's tokenizer."""

from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.reference.answers import Question
from weightsmith.records.verdict import Answer


def spelled(questions: list[Question], answers: list[list[int]], folder: Path) -> list[Answer]:
    decode = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    return [
        Answer(question.text, decode(question.source_answer), decode(answer))
        for question, answer in zip(questions, answers, strict=False)
    ]

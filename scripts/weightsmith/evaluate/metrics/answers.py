"""Greedy answers beside the source's. Most runtimes' images have no `tokenizers`, so this reads its file itself."""

import json
import os
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.reference.answers import Question
from weightsmith.records.beyond_next_token import GreedyMatch
from weightsmith.records.verdict import Answer

BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary writes these bytes as themselves, and the others in turn as the characters from 256 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)).difference(PRINTABLE)))
}


@dataclass(frozen=True)
class _EndedByDifference(Question):
    shown_tokens: int

    def is_answered_by(self, answer: list[int]) -> bool:
        differs = answer != self.source_answer[: len(answer)]
        return super().is_answered_by(answer) or (differs and len(answer) >= self.shown_tokens)


def ended_by_difference(questions: list[Question], shown: list[Question]) -> list[Question]:
    """Has each answer end at its first difference from the source's, after which only a reader has a use for it."""
    shown_tokens = {each.text: each.most_tokens for each in shown}
    return [_EndedByDifference(**vars(each), shown_tokens=shown_tokens.get(each.text, 0)) for each in questions]


def greedy_match(questions: list[Question], answers: list[list[int]]) -> GreedyMatch:
    """Returns how long the answers stay with the source's."""
    pairs = [(question.source_answer, answer) for question, answer in zip(questions, answers, strict=True)]
    return GreedyMatch(
        prompts=len(pairs),
        same=sum(wanted == found for wanted, found in pairs),
        tokens=statistics.fmean(len(os.path.commonprefix(pair)) for pair in pairs),
        source_tokens=statistics.fmean(len(wanted) for wanted, _ in pairs),
    )


def spelled(questions: list[Question], answers: list[list[int]], folder: Path) -> list[Answer]:
    """Puts each answer beside the source's, in the words of the folder's tokenizer."""
    decode = decoder(folder / "tokenizer.json")
    return [
        Answer(question.text, decode(question.source_answer), decode(answer))
        for question, answer in zip(questions, answers, strict=False)
    ]


def decoder(path: Path) -> Callable[[list[int]], str]:
    """Returns the function from ids to text, less the special tokens, of a byte-level or SentencePiece tokenizer."""
    definition = read_json(path)
    vocabulary, steps = definition["model"]["vocab"], json.dumps(definition["decoder"])
    if isinstance(vocabulary, dict):
        tokens = {id_: token for token, id_ in vocabulary.items()}
    else:
        tokens = dict(enumerate(token for token, _ in vocabulary))
    added = {each["id"]: "" if each["special"] else each["content"] for each in definition["added_tokens"]}
    # Such a tokenizer puts a space before every text.
    drops_space = '"Strip"' in steps or ('"Metaspace"' in steps and '"never"' not in steps)

    def bytes_of(id_: int) -> bytes:
        token: str = added.get(id_, tokens.get(id_, ""))
        if '"ByteLevel"' in steps:
            return bytes(map(BYTES.__getitem__, token)) if BYTES.keys() >= set(token) else token.encode()
        byte = BYTE_TOKEN.fullmatch(token)
        return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()

    def decode(ids: list[int]) -> str:
        text = b"".join(map(bytes_of, ids)).decode(errors="replace")
        return text.removeprefix(" ") if drops_space else text

    return decode

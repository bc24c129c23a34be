"""The tasks on which the files of a comparison disagree. They are read from the local files of answers."""

from dataclasses import dataclass

from weightsmith.host.store.answers import compared_answers_path, read_answers
from weightsmith.records.outcomes import Comparison

SOURCE = "the source"


@dataclass(frozen=True)
class Reply:
    name: str
    text: str
    is_right: bool


@dataclass(frozen=True)
class Disagreement:
    row: int
    prompt: str
    expected: str | None
    replies: list[Reply]


def disagreements(comparison: Comparison) -> list[Disagreement]:
    """Returns the rows that some get right and some wrong, with any source among them."""
    answers = [
        (file.name, rows)
        for number, file in enumerate(comparison.files, 1)
        if file.evaluation and file.evaluation.tasks
        if (rows := read_answers(compared_answers_path(number), file.evaluation.tasks))
    ]
    found = []
    for index, first in enumerate(answers[0][1] if answers else ()):
        replies = [Reply(SOURCE, first.source, first.source_right)] if comparison.source else []
        replies += [Reply(name, rows[index].artifact, rows[index].artifact_right) for name, rows in answers]
        if len({reply.is_right for reply in replies}) > 1:
            found.append(Disagreement(first.row, first.prompt, first.expected, replies))
    return found

"""The local file with every task's prompt and answers. It lies beside the report, outside all that is passed on."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from weightsmith.host.files import PRIVATE, drafts_for, save_text
from weightsmith.host.locations import COMPARISON, RESULTS
from weightsmith.host.store.manifest import Manifest
from weightsmith.records.scores import ANSWERS_FILE, AnsweredRow, Regression, TaskScores


def answers_path(name: str, target: str) -> Path:
    """Returns the path of a result's answers, which is beside the report and outside the result's folder."""
    return RESULTS / f"{name}.{target}.{ANSWERS_FILE}"


def compared_answers_path(number: int) -> Path:
    """Returns the path of a compared file's answers, by its place in the comparison."""
    return answers_path(COMPARISON.stem, str(number))


def keep_answers(name: str, target: str, graded: Manifest | None) -> Path | None:
    """Saves the grading step's answers for their owner alone. Returns None for a hand-off's, which has none."""
    if graded is None or ANSWERS_FILE not in graded.files:
        return None
    text = graded.path(ANSWERS_FILE).read_bytes().decode()
    save_text(answers_path(name, target), text, drafts_for(RESULTS), mode=PRIVATE)
    return answers_path(name, target)


def read_answers(path: Path, scores: TaskScores) -> list[AnsweredRow]:
    """Returns the rows of a file of answers, or none unless it is there and has given these scores."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() == scores.answers_sha256:
            return [AnsweredRow(**json.loads(line)) for line in content.splitlines()]
    return []


def regressions_with_texts(name: str, target: str, scores: TaskScores) -> list[Regression]:
    """Returns the regressions, with their texts if the answers file has them."""
    return [
        Regression(row=each.row, prompt=each.prompt, expected=each.expected, source=each.source, artifact=each.artifact)
        for each in read_answers(answers_path(name, target), scores)
        if each.source_right and not each.artifact_right
    ] or scores.regressions

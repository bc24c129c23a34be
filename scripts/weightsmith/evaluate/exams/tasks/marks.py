"""One model's marked answers to the user's tasks, and the scores of two such sets. The host scores with this too."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.records.scores import AnsweredRow, Regression, TaskScores, scores_as_figures
from weightsmith.records.verdict import Verdict

MARKS_FILE = "marks.json"


@dataclass(frozen=True)
class Mark:
    prompt: str
    expected: str | None
    """None where the answer is to be compared with the source's."""
    reply: str
    answer: str | None
    """The reply without its thinking. None where that was never finished."""
    is_expected: bool
    is_at_limit: bool
    """The reply has as many tokens as it may."""


@dataclass(frozen=True)
class Marks:
    runtime: str
    tasks_sha256: str
    rows: list[Mark]

    def save(self, folder: Path) -> None:
        """Writes marks.json."""
        write_json(folder / MARKS_FILE, asdict(self))


def read_marks(path: Path) -> Marks:
    """Reads what `Marks.save` has written."""
    record = read_json(path)
    return Marks(record["runtime"], record["tasks_sha256"], [Mark(**row) for row in record["rows"]])


def scored(source: Marks, own: Marks, against: str = "the source") -> tuple[Verdict, str]:
    """Returns the verdict on an artifact's answers beside the source's, and the text of the file of answers."""
    rows = [_paired(number, *marks) for number, marks in enumerate(zip(source.rows, own.rows, strict=True), 1)]
    answers = "".join(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in rows)
    scores = _scores(rows, own, hashlib.sha256(answers.encode()).hexdigest())
    drop = sum(row.source_right - row.artifact_right for row in rows) / len(rows)
    verdict = Verdict("scored", quality={**scores_as_figures(scores), "task_drop": drop}, tasks=scores)
    if scores.cut_off or scores.source_cut_off:
        verdict.warn(
            "tasks",
            f"{scores.source_cut_off} of {against}'s answers and {scores.cut_off} of the artifact's were cut off, "
            "and count as wrong. Raise their `max_tokens`.",
        )
    if scores.source == 0 or not scores.can_show_a_loss:
        verdict.warn("tasks", f"Even {against} gets no task right, so the score can't show a loss.")
    return verdict, answers


def _paired(number: int, source: Mark, own: Mark) -> AnsweredRow:
    has_expected = own.expected is not None

    def is_right(mark: Mark) -> bool:
        return mark.is_expected if has_expected else mark.answer is not None and mark.answer == source.answer

    def is_cut_off(mark: Mark) -> bool:
        # An answer that is compared with the source's differs from it however long it gets.
        return mark.answer is None or (has_expected and not mark.is_expected and mark.is_at_limit)

    return AnsweredRow(
        row=number,
        prompt=own.prompt,
        expected=own.expected,
        source=source.reply,
        artifact=own.reply,
        source_right=is_right(source),
        artifact_right=is_right(own),
        source_cut_off=is_cut_off(source),
        artifact_cut_off=is_cut_off(own),
    )


def _scores(rows: Sequence[AnsweredRow], own: Marks, answers_digest: str) -> TaskScores:
    with_expected = [row for row in rows if row.expected is not None]
    compared = [row for row in rows if row.expected is None]
    return TaskScores(
        source=_share([row.source_right for row in with_expected]),
        artifact=_share([row.artifact_right for row in with_expected]),
        total=len(rows),
        regressions=[Regression(row=row.row) for row in rows if row.source_right and not row.artifact_right],
        runtime=own.runtime,
        compared=len(compared),
        agreement=_share([row.artifact_right for row in compared]),
        source_cut_off=sum(row.source_cut_off for row in rows),
        cut_off=sum(row.artifact_cut_off for row in rows),
        answers_sha256=answers_digest,
        wrong_rows=[row.row for row in rows if not row.artifact_right],
        source_wrong_rows=[row.row for row in rows if not row.source_right],
        tasks_sha256=own.tasks_sha256,
    )


def _share(outcomes: list[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None

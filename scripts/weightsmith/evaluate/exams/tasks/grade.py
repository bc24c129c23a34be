"""The step that scores an artifact's answers to the user's tasks, beside the source's."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import tokenizers

from weightsmith.base.rowfiles import read_rows
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.exam import read_exam, read_replies
from weightsmith.evaluate.exams.tasks.matching import is_right
from weightsmith.evaluate.exams.tasks.patterns import in_bounded_time
from weightsmith.evaluate.exams.tasks.rows import OPTION, Task, read_tasks
from weightsmith.evaluate.exams.tasks.thoughts import final_answer, opened_by
from weightsmith.evaluate.reference.answers import Question
from weightsmith.model.names import TOKENIZER
from weightsmith.records.scores import ANSWERS_FILE, AnsweredRow, Regression, TaskScores, scores_as_figures
from weightsmith.records.verdict import Verdict


def run(job: Job) -> None:
    """Writes the scores, and every row's answers into a file that stays on the user's machine."""
    tasks = read_tasks(read_rows(next((job.inputs / "tasks").iterdir()), OPTION))
    tokenizer = tokenizers.Tokenizer.from_file(str(job.inputs / "checkpoint" / TOKENIZER))
    source = read_replies(job.inputs / "source_replies")
    # The checkpoint is the source, and so has no replies of its own.
    own = read_replies(folder) if (folder := job.inputs / "replies").exists() else source
    decode = partial(tokenizer.decode, skip_special_tokens=False)
    replies = zip(tasks, read_exam(job.inputs / "exam").questions, source.answers, own.answers, strict=True)
    rows = [_graded(number, decode, *each) for number, each in enumerate(replies, 1)]
    answers = "".join(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in rows).encode()
    (job.output / ANSWERS_FILE).write_bytes(answers)
    scores = _scores(rows, own.runtime, hashlib.sha256(answers).hexdigest())
    drop = sum(row.source_right - row.artifact_right for row in rows) / len(rows)
    verdict = Verdict("scored", quality={**scores_as_figures(scores), "task_drop": drop}, tasks=scores)
    if scores.cut_off or scores.source_cut_off:
        verdict.warn(
            "tasks",
            f"{scores.source_cut_off} of the source's answers and {scores.cut_off} of the artifact's were cut off, "
            "and count as wrong. Raise their `max_tokens`.",
        )
    if scores.source == 0 or not scores.can_show_a_loss:
        verdict.warn("tasks", "The source itself gets no task right, so the score can't show a loss.")
    verdict.save(job.output)


def _graded(
    number: int,
    decode: Callable[[list[int]], str],
    task: Task,
    question: Question,
    source_ids: list[int],
    own_ids: list[int],
) -> AnsweredRow:
    opened, source_reply, own_reply = opened_by(decode(question.ids)), decode(source_ids), decode(own_ids)
    source_answer, own_answer = final_answer(source_reply, opened), final_answer(own_reply, opened)

    def right(answer: str | None) -> bool:
        if answer is None or task.expected is None:
            return answer is not None and answer == source_answer
        if task.match != "pattern":
            return is_right(answer, task.match, task.expected, task.prompt)
        with in_bounded_time(task.place):
            return is_right(answer, task.match, task.expected, task.prompt)

    source_right, own_right = right(source_answer), right(own_answer)
    # An answer that is compared with the source's differs from it however long it gets.
    has_limit = task.expected is not None
    return AnsweredRow(
        row=number,
        prompt=task.prompt,
        expected=_in_words(task),
        source=source_reply,
        artifact=own_reply,
        source_right=source_right,
        artifact_right=own_right,
        source_cut_off=source_answer is None or (not source_right and len(source_ids) == question.most_tokens),
        artifact_cut_off=own_answer is None or (has_limit and not own_right and len(own_ids) == question.most_tokens),
    )


def _scores(rows: list[AnsweredRow], runtime: str, answers_digest: str) -> TaskScores:
    scored, compared = ([row for row in rows if (row.expected is None) == wanted] for wanted in (False, True))
    return TaskScores(
        source=_share([row.source_right for row in scored]),
        artifact=_share([row.artifact_right for row in scored]),
        total=len(rows),
        regressions=[Regression(row=row.row) for row in rows if row.source_right and not row.artifact_right],
        runtime=runtime,
        compared=len(compared),
        agreement=_share([row.artifact_right for row in compared]),
        source_cut_off=sum(row.source_cut_off for row in rows),
        cut_off=sum(row.artifact_cut_off for row in rows),
        answers_sha256=answers_digest,
    )


def _share(outcomes: list[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None


def _in_words(task: Task) -> str | None:
    if task.expected is None:
        return None
    is_structured = task.match in ("json", "tool_call")
    return json.dumps(task.expected, ensure_ascii=False) if is_structured else " or ".join(task.expected)

"""The step that scores an artifact's answers to the user's tasks, beside the source's."""

import json

import tokenizers

from weightsmith.evaluate.exams.exam import read_exam, read_replies
from weightsmith.evaluate.exams.tasks.matching import MATCHES, without_thoughts
from weightsmith.evaluate.exams.tasks.rows import Task, read_tasks
from weightsmith.model.checkpoint import TOKENIZER
from weightsmith.records.scores import Regression, TaskScores, scores_as_figures
from weightsmith.records.verdict import Verdict
from weightsmith.step import Job


def run(job: Job) -> None:
    tasks, questions = read_tasks(next((job.inputs / "tasks").iterdir())), read_exam(job.inputs / "exam").questions
    decode = tokenizers.Tokenizer.from_file(str(job.inputs / "checkpoint" / TOKENIZER)).decode
    source = read_replies(job.inputs / "source_replies")
    # The checkpoint is the source, and so has no replies of its own.
    own = read_replies(folder) if (folder := job.inputs / "tasks_replies").exists() else source
    source_right = own_right = cut_off = 0
    regressions = []
    for number, (task, question) in enumerate(zip(tasks, questions, strict=True)):
        wanted, given = (decode(each.answers[number], skip_special_tokens=False) for each in (source, own))
        was_right, is_right = _is_right(task, wanted, wanted), _is_right(task, given, wanted)
        source_right, own_right = source_right + was_right, own_right + is_right
        cut_off += not was_right and len(source.answers[number]) == question.most_tokens
        if was_right and not is_right:
            regressions.append(Regression(number + 1, task.prompt, _in_words(task), wanted, given))
    total = len(tasks)
    scores = TaskScores(source_right / total, own_right / total, total, regressions, own.runtime)
    figures = scores_as_figures(scores) | {"task_drop": (source_right - own_right) / total}
    verdict = Verdict("scored", quality=figures, tasks=scores)
    if cut_off:
        verdict.warn("tasks", f"{cut_off} of the source's wrong answers were cut off. Raise their `max_tokens`.")
    if not source_right:
        verdict.warn("tasks", "The source itself gets no task right, so the score can't show a loss.")
    verdict.save(job.output)


def _is_right(task: Task, answer: str, source_answer: str) -> bool:
    if task.expected is None:
        # A source that was cut off while thinking has only its thoughts to compare.
        shown = without_thoughts if without_thoughts(source_answer) else str.strip
        return shown(answer) == shown(source_answer)
    return MATCHES[task.match](task.expected, without_thoughts(answer))


def _in_words(task: Task) -> str | None:
    if task.expected is None:
        return None
    is_structured = task.match in ("json", "tool_call")
    return json.dumps(task.expected, ensure_ascii=False) if is_structured else " or ".join(task.expected)

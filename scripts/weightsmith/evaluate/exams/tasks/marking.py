"""Marks one model's answers to the user's tasks. As a step, it does so for a file that is being compared."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.rowfiles import read_rows
from weightsmith.base.step import Job
from weightsmith.evaluate.compared.findings import PIECES_FILE, read_unasked_rows
from weightsmith.evaluate.exams.exam import read_exam, read_replies
from weightsmith.evaluate.exams.tasks.marks import Mark, Marks
from weightsmith.evaluate.exams.tasks.matching import is_right
from weightsmith.evaluate.exams.tasks.patterns import in_bounded_time
from weightsmith.evaluate.exams.tasks.rows import OPTION, Task, read_tasks
from weightsmith.evaluate.exams.tasks.thoughts import final_answer, opened_by
from weightsmith.evaluate.reference.answers import Question
from weightsmith.model.names import TOKENIZER

Decode = Callable[[list[int]], str]


def run(job: Job) -> None:
    """Writes the marks of `replies`, which are spelled with the vocabulary in `tokenizer`."""
    marked(job.inputs, job.inputs / "replies", job.inputs / "tokenizer").save(job.output)


def marked(inputs: Path, replies_folder: Path, tokenizer_folder: Path) -> Marks:
    """Marks the replies to a step's `tasks` and `exam`. A row that could not be asked is wrong."""
    path, exam = next((inputs / "tasks").iterdir()), inputs / "exam"
    replies, decode, unasked = read_replies(replies_folder), _decoder(tokenizer_folder), read_unasked_rows(exam)
    answered = zip(read_exam(exam).questions, replies.answers, strict=True)
    rows = [
        Mark(task.prompt, _in_words(task), "", "", False, False)
        if number in unasked
        else _mark(task, *next(answered), decode)
        for number, task in enumerate(read_tasks(read_rows(path, OPTION)), 1)
    ]
    return Marks(replies.runtime, hashlib.sha256(path.read_bytes()).hexdigest(), rows)


def _decoder(folder: Path) -> Decode:
    if (folder / PIECES_FILE).exists():
        pieces = read_json(folder / PIECES_FILE)["pieces"]
        return lambda ids: b"".join(bytes.fromhex(pieces[id_]) for id_ in ids).decode(errors="replace")
    return partial(tokenizers.Tokenizer.from_file(str(folder / TOKENIZER)).decode, skip_special_tokens=False)


def _mark(task: Task, question: Question, ids: list[int], decode: Decode) -> Mark:
    reply = decode(ids)
    answer = final_answer(reply, opened_by(decode(question.ids)))
    return Mark(
        task.prompt, _in_words(task), reply, answer, _is_expected(answer, task), len(ids) == question.most_tokens
    )


def _is_expected(answer: str | None, task: Task) -> bool:
    if answer is None or task.expected is None:
        return False
    if task.match != "pattern":
        return is_right(answer, task.match, task.expected, task.prompt)
    with in_bounded_time(task.place):
        return is_right(answer, task.match, task.expected, task.prompt)


def _in_words(task: Task) -> str | None:
    if task.expected is None:
        return None
    is_structured = task.match in ("json", "tool_call")
    return json.dumps(task.expected, ensure_ascii=False) if is_structured else " or ".join(task.expected)

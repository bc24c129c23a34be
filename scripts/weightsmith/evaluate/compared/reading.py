"""What the steps that read a compared file share: they put the user's tasks into its own token ids."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.rowfiles import read_rows
from weightsmith.base.step import Job
from weightsmith.evaluate.compared.findings import READING_FILE, Reading
from weightsmith.evaluate.exams.exam import Exam
from weightsmith.evaluate.exams.tasks.rows import OPTION, Task, read_tasks
from weightsmith.evaluate.reference.answers import Question


def tasks_of(job: Job) -> list[Task]:
    """Returns the user's tasks, or none."""
    path = next((job.inputs / "tasks").glob("*"), None)
    return read_tasks(read_rows(path, OPTION)) if path else []


def save_reading(findings: Sequence[str], tasks: Sequence[Task], ask: Callable[[Task], Question], output: Path) -> None:
    """Saves the findings, and an exam of the tasks for which `ask` raises no error."""
    questions, unasked = [], []
    for number, task in enumerate(tasks, 1):
        try:
            questions.append(ask(task))
        except UserError as error:
            # To the log alone, since a template's error may quote the row.
            print(error)
            unasked.append(number)
    if unasked:
        rows = listing(map(str, unasked))
        findings = [*findings, f"Its chat template or its context can't take these rows, which count as wrong: {rows}."]
    Exam(questions).save(output)
    write_json(output / READING_FILE, asdict(Reading(list(dict.fromkeys(findings)), unasked)))

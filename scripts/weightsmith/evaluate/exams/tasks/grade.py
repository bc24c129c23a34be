"""The step that scores an artifact's answers to the user's tasks, beside the source's."""

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.tasks.marking import marked
from weightsmith.evaluate.exams.tasks.marks import scored
from weightsmith.records.scores import ANSWERS_FILE


def run(job: Job) -> None:
    """Writes the scores, and every row's answers into a file that stays on the user's machine."""
    inputs, checkpoint = job.inputs, job.inputs / "checkpoint"
    source = marked(inputs, inputs / "source_replies", checkpoint)
    # The checkpoint is the source, and so has no replies of its own.
    own = marked(inputs, inputs / "replies", checkpoint) if (inputs / "replies").exists() else source
    verdict, answers = scored(source, own)
    (job.output / ANSWERS_FILE).write_bytes(answers.encode())
    verdict.save(job.output)

"""The step that writes down all that the harness would ask a model."""

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.harness.model import StandIn
from weightsmith.evaluate.exams.harness.running import load_tasks, run_harness


def run(job: Job) -> None:
    """Runs the harness on a stand-in for the model, and saves its requests as an exam."""
    model = StandIn(job.inputs / "checkpoint")
    run_harness(job, model, load_tasks(job), scored=False)
    model.exam.save(job.output)

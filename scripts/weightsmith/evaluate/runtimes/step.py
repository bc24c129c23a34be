"""The steps that every runtime has, written once over its adapter."""

from contextlib import closing

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.answering import answer_prompts
from weightsmith.evaluate.exams.exam import read_exam
from weightsmith.evaluate.measure import Loader, answer_samples, measure_quality, measure_speed

MEASURES = {"quality": measure_quality, "speed": measure_speed, "samples": answer_samples}


def run_adapter(load: Loader, job: Job) -> None:
    """Answers the job's exam if it has one, and otherwise measures what its parameters name, or the quality."""
    if not (job.inputs / "exam").exists():
        MEASURES[job.params.get("measures", "quality")](load, job)
        return
    with closing(load(job, exact=False)) as runtime:
        answer_prompts(runtime, read_exam(job.inputs / "exam")).save(job.output)

"""The steps that every runtime has, written once over its adapter."""

from contextlib import closing

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.answering import answer_prompts
from weightsmith.evaluate.exams.exam import read_exam
from weightsmith.evaluate.measure import Loader, answer_samples, measure_long_context, measure_quality, measure_speed

MEASURES = {
    "quality": measure_quality,
    "speed": measure_speed,
    "samples": answer_samples,
    "long_context": measure_long_context,
}


def work_of(job: Job) -> str:
    """Returns `exam` if the job has one, and otherwise what its parameters say to measure, or `quality`."""
    return "exam" if (job.inputs / "exam").exists() else str(job.params.get("measures", "quality"))


def run_adapter(load: Loader, job: Job) -> None:
    """Measures the job's artifact, or has it answer an exam."""
    if (work := work_of(job)) in MEASURES:
        MEASURES[work](load, job)
        return
    with closing(load(job, exact=False)) as runtime:
        answer_prompts(runtime, read_exam(job.inputs / "exam")).save(job.output)

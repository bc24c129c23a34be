"""The step that has the harness score an artifact's replies, and the source's."""

import math
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.exam import read_exam, read_replies
from weightsmith.evaluate.exams.harness.files import OPTION
from weightsmith.evaluate.exams.harness.model import StandIn
from weightsmith.evaluate.exams.harness.running import load_tasks, run_harness
from weightsmith.records.scores import BenchmarkScore, scores_as_figures
from weightsmith.records.verdict import Verdict

ERROR_SUFFIX = "_stderr"


def run(job: Job) -> None:
    """Writes each task's metrics for the artifact, beside the source's."""
    tasks = load_tasks(job)
    source = _results(job, tasks, job.inputs / "source_replies")
    # The checkpoint is the source, and so has no replies of its own.
    own = _results(job, tasks, folder) if (folder := job.inputs / "replies").exists() else source
    scores = []
    for task, figures in sorted(own.items()):
        # The harness names a figure for its metric and its filter.
        for key, value in figures.items():
            metric, has_filter, filter_ = key.partition(",")
            if has_filter and not metric.endswith(ERROR_SUFFIX) and _is_number(value) and _is_number(source[task][key]):
                error = figures.get(f"{metric}{ERROR_SUFFIX},{filter_}")
                name, error = key.removesuffix(",none"), float(error) if _is_number(error) else None
                scores.append(BenchmarkScore(task, name, float(source[task][key]), float(value), error))
    Verdict("scored", quality=scores_as_figures(None, scores), lm_eval=scores).save(job.output)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _results(job: Job, tasks: tuple[Any, list[str]], replies: Path) -> Any:
    model = StandIn(job.inputs / "checkpoint", read_replies(replies))
    results = run_harness(job, model, tasks, scored=True)["results"]
    if model.exam != read_exam(job.inputs / "exam"):
        raise UserError(f"A task of {OPTION} asks different questions on each run. Give it a fixed seed.")
    return results

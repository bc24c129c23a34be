"""Runs the harness on a step's inputs, without a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import datasets
import lm_eval
from lm_eval.tasks import TaskManager

from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.harness import files


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    # A task is a program, and can raise anything.
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
        raise UserError(f"lm-evaluation-harness can't run {files.OPTION}. {cause}") from None


def load_tasks(job: Job) -> tuple[Any, list[str]]:
    """The harness's index, and the tasks as it takes them."""
    names = job.params["tasks"]
    own = {name: job.inputs / files.FILES_ROLE / name for name in names if name.lower().endswith(files.TASK_SUFFIXES)}
    # Its index of built-in tasks takes many seconds to read.
    manager = TaskManager(include_defaults=len(own) < len(names))
    for name in names:
        if name not in own and name not in manager.task_index:
            hint = suggestion(name, manager.all_tasks)
            hint = hint if hint.startswith("Did") else "Write a task's name, or the path of its .yaml file."
            raise UserError(f"{files.OPTION}: lm-evaluation-harness has no task `{name}`. {hint}")
    return manager, [str(own.get(name, name)) for name in names]


def run_harness(job: Job, model: Any, loaded: tuple[Any, list[str]], *, scored: bool) -> Any:
    datasets.config.HF_HUB_OFFLINE = True
    with explained(), patch("datasets.load_dataset", partial(_load_locally, datasets.load_dataset, job)):
        return lm_eval.simple_evaluate(
            model,
            tasks=loaded[1],
            task_manager=loaded[0],
            limit=job.params.get("lm_eval_limit"),
            predict_only=not scored,
            log_samples=False,
            bootstrap_iters=1000,
        )


def _load_locally(load: Any, job: Job, path: str, name: str | None = None, **settings: Any) -> Any:
    settings["cache_dir"] = str(job.scratch.absolute() / "datasets")
    if path in files.FILE_FORMATS:
        folder = job.inputs.absolute() / files.FILES_ROLE
        settings["data_files"] = files.map_paths(
            settings["data_files"], lambda each: str(folder / files.data_name(each))
        )
        return load(path, name, **settings)
    folder = job.inputs.absolute() / files.DATA_ROLE / files.dataset_folder(path, settings.pop("revision", None))
    return load(str(folder), name, **settings)

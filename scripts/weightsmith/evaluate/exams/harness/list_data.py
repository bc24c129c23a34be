"""The step that finds out which of the Hub's data sets the tasks read."""

from typing import Any
from unittest.mock import patch

from lm_eval.api.task import ConfigurableTask
from lm_eval.config.task import TaskConfig

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.harness.files import DATASETS_FILE, FILE_FORMATS, OPTION
from weightsmith.evaluate.exams.harness.running import explained, load_tasks


def run(job: Job) -> None:
    manager, tasks = load_tasks(job)
    with explained(), patch.object(ConfigurableTask, "__init__", _without_data):
        configs = [task.config for task in manager.load(tasks)["tasks"].values()]
    wanted = set()
    for config in configs:
        if config.unsafe_code:
            raise UserError(f"{OPTION}: `{config.task}` would run code that the model writes. Leave it out.")
        if config.dataset_path and config.dataset_path not in FILE_FORMATS:
            wanted.add((config.dataset_path, (config.dataset_kwargs or {}).get("revision") or "main"))
    write_json(job.output / DATASETS_FILE, {"datasets": sorted(wanted)})


def _without_data(task: Any, config: Any = None, **_: Any) -> None:
    """A task loads its data as it is made."""
    task._config = TaskConfig(**(config or {}))

"""The step that finds out which of the Hub's data sets the tasks read."""

from typing import Any

from lm_eval.api.task import ConfigurableTask
from lm_eval.config.task import TaskConfig

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.harness.files import DATASETS_FILE, FILE_FORMATS, OPTION
from weightsmith.evaluate.exams.harness.running import Factory, explained, load_tasks

NO_SETTINGS = ("class", "tag", "group", "task_list")


class TaskWithoutData(ConfigurableTask):  # type: ignore[misc]
    """Holds a task's config and no more, since a real task loads its data as it is made."""

    def __init__(self, config: Json) -> None:
        self._config = TaskConfig(**{key: value for key, value in config.items() if key not in NO_SETTINGS})


class WithoutData(Factory):
    def _build_task(self, entry: Any, overrides: Json | None) -> Any:
        return TaskWithoutData(self._load_full_config(entry, overrides))


def run(job: Job) -> None:
    """Writes the repository and revision of each data set, and refuses a task that would run the model's code."""
    manager, tasks = load_tasks(job, WithoutData())
    with explained():
        configs = [task.config for task in manager.load(tasks)["tasks"].values()]
    wanted = set()
    for config in configs:
        if config.unsafe_code:
            raise UserError(f"{OPTION}: `{config.task}` would run code that the model writes. Leave it out.")
        if config.dataset_path and config.dataset_path not in FILE_FORMATS:
            wanted.add((config.dataset_path, (config.dataset_kwargs or {}).get("revision") or "main"))
    write_json(job.output / DATASETS_FILE, {"datasets": sorted(wanted)})

"""Runs the harness on a step's inputs, without a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import lm_eval
from lm_eval.tasks import TaskManager
from lm_eval.tasks._factory import TaskFactory
from lm_eval.tasks._index import Entry, Kind

from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.harness import files


@contextmanager
def explained() -> Iterator[None]:
    """Turns whatever a task raises into an error that names the option."""
    try:
        yield
    except UserError:
        raise
    # A task is a program, and can raise anything.
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
        raise UserError(f"lm-evaluation-harness can't run {files.OPTION}. {cause}") from None


class Factory(TaskFactory):  # type: ignore[misc]
    """Makes every task in `_build_task`. The harness's own makes those that a group defines in place elsewhere."""

    def _build_group_members(self, members: list[Any], group: str, overrides: Json | None, registry: Json) -> Any:
        members, registry = list(members), dict(registry)
        for number, member in enumerate(members):
            if isinstance(member, dict) and "group" not in member and member.get("task") not in (None, *registry):
                name = f"{group}::{member['task']}"
                members[number], registry[name] = member | {"task": name}, Entry(name, Kind.TASK, None, {"task": name})
        return super()._build_group_members(members, group, overrides, registry)


class OnLocalData(Factory):
    """Makes tasks that read their data from the step's inputs, where they name the Hub or the user's files."""

    def __init__(self, inputs: Path) -> None:
        super().__init__()
        self._inputs = inputs.absolute()

    def _build_task(self, entry: Any, overrides: Json | None) -> Any:
        config = self._load_full_config(entry, overrides)
        path, settings = config.get("dataset_path"), dict(config.get("dataset_kwargs") or {})
        if path in files.FILE_FORMATS:
            folder = self._inputs / files.FILES_ROLE
            given = settings["data_files"]
            settings["data_files"] = files.map_paths(given, lambda each: str(folder / files.data_name(each)))
        elif path:
            local = str(self._inputs / files.DATA_ROLE / files.dataset_folder(path, settings.pop("revision", None)))
            # A task with a loader of its own gets the repository's name as an argument.
            path, settings = local, {key: local if value == path else value for key, value in settings.items()}
        return super()._build_task(entry, (overrides or {}) | {"dataset_path": path, "dataset_kwargs": settings})


class Manager(TaskManager):  # type: ignore[misc]
    """The harness's index of tasks, with another maker of them."""

    def __init__(self, factory: Any, *, include_defaults: bool) -> None:
        super().__init__(include_defaults=include_defaults)
        self._factory = factory


def load_tasks(job: Job, factory: Any = None) -> tuple[Any, list[str]]:
    """Returns the harness's index, and the job's tasks as it takes them. By default they will read local data."""
    names = job.params["tasks"]
    own = {name: job.inputs / files.FILES_ROLE / name for name in names if name.lower().endswith(files.TASK_SUFFIXES)}
    # Its index of built-in tasks takes many seconds to read.
    manager = Manager(factory or OnLocalData(job.inputs), include_defaults=len(own) < len(names))
    for name in names:
        if name not in own and name not in manager.task_index:
            hint = suggestion(name, manager.all_tasks)
            hint = hint if hint.startswith("Did") else "Write a task's name, or the path of its .yaml file."
            raise UserError(f"{files.OPTION}: lm-evaluation-harness has no task `{name}`. {hint}")
    return manager, [str(own.get(name, name)) for name in names]


def run_harness(job: Job, model: Any, loaded: tuple[Any, list[str]], *, scored: bool) -> Any:
    """Puts the tasks to a model, and returns the harness's results. Unless `scored` it only asks."""
    datasets.config.HF_HUB_OFFLINE = True
    datasets.config.HF_DATASETS_CACHE = job.scratch.absolute() / "datasets"
    with explained():
        return lm_eval.simple_evaluate(
            model,
            tasks=loaded[1],
            task_manager=loaded[0],
            limit=job.params.get("lm_eval_limit"),
            predict_only=not scored,
            log_samples=False,
            bootstrap_iters=1000,
        )

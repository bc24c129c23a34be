"""Every use of what Snakemake does not promise to keep. Check this module when Snakemake is upgraded."""

import logging
import os
import sys
import threading
import traceback
from base64 import urlsafe_b64decode
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.jobs import Job
from snakemake.logging import ColorizingTextHandler, logger
from snakemake.persistence import PersistenceBase

from weightsmith.host.files import files_below

OWN_FOLDER = Path(".snakemake")


def take_console_handler(successor: logging.Handler) -> logging.Handler | None:
    """Puts a handler in the place of the console's, and returns that one. There is none if a plugin has the console."""
    console = next((each for each in logger.handlers if isinstance(each, ColorizingTextHandler)), None)
    logger.removeHandler(console)
    logger.addHandler(successor)
    return console


def spare_importing_pandas() -> None:
    """Keeps Snakemake from importing pandas only to learn that a parameter is no DataFrame."""
    if "pandas" not in sys.modules:
        usual = PersistenceBase._serialize_param_pandas

        def serialize(self: Any, value: Any) -> Any:
            return usual(self, value) if "pandas" in sys.modules else self._serialize_param_builtin(value)

        PersistenceBase._serialize_param_pandas = serialize


def command_line() -> tuple[bool, bool]:
    """Returns whether the executor has a queue, and whether changed `params` rerun a job.

    A workflow is told these only after it has been read, so they are taken from the function that is reading it.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "args_to_api":
            plugin, arguments = frame.f_locals["executor_plugin"], frame.f_locals["args"]
            return plugin.common_settings.non_local_exec, "params" in map(str, arguments.rerun_triggers)
    return False, True


def wait_for_local_jobs(workflow: Any) -> None:
    """Waits for every thread that runs a job. Snakemake's pool misses one that was starting when Ctrl-C came."""
    scheduler = workflow.scheduler
    if pool := scheduler and getattr(scheduler._local_executor or scheduler._executor, "pool", None):
        pool.shutdown()
        for thread in threading.enumerate():
            if thread.name.startswith(f"{pool._thread_name_prefix}_"):
                # Ctrl-C may have come even before it was started.
                with suppress(RuntimeError):
                    thread.join()


def as_imported(workflow: Any, rule_name: str, path: str) -> tuple[str, str]:
    """Returns what the enclosing `module` statements make of a rule's name and of a path."""
    return workflow.modifier.modify_rulename(rule_name), workflow.modifier.modify_path(path)


class Fallback(str):
    """A default target that the next rule replaces, as Snakemake does only with one that is false."""

    def __bool__(self) -> bool:
        return False


def resource_of(workflow: Any, rule_name: str, name: str, wildcards: Any, default: str) -> str | None:
    """Returns a resource that the user gives a rule's job, or None where it depends on the job's input files."""
    context = {"input": None, "attempt": 1, "threads": 1, "rulename": rule_name, "async_run": None}
    with suppress(WorkflowError):
        return str(workflow.get_rule(rule_name).resources.get(name).evaluate(wildcards, **context).value or default)
    return None


def producers(workflow: Any, path: str) -> list[Any]:
    """Returns the rules whose patterns match a path."""
    return [rule for rule in workflow.rules if rule.is_producer(path)]


def inputs_behind(rule: Any, path: str) -> Iterable[str]:
    """Returns the inputs from which a rule would make a path, whether or not they are there."""
    return map(str, rule.expand_input(rule.get_wildcards(path))[0])


def force(workflow: Any, output: str) -> None:
    """Does what `--forcerun` does, from an input function."""
    workflow.dag.forcefiles.add(output)


def forces_any(workflow: Any) -> bool:
    """Tells whether the command line forces any job. Call it from an input function."""
    settings = workflow.dag_settings
    return bool(settings.forceall or settings.forcetargets or settings.forcerun)


def jobs_of(workflow: Any) -> list[tuple[Any, bool, bool]]:
    """Returns each job of the graph, whether it is yet to run, and whether it is forced."""
    dag = workflow.dag
    return [(job, dag.needrun(job) and not dag.finished(job), bool(dag.reason(job).forced)) for job in dag.jobs]


def keep_out_of_queue(jobs: Iterable[Any], needs_no_work: Callable[[Any], bool]) -> None:
    """Makes a job local if it needs no work. That shows only once it has its inputs, and `localrule` is for all."""
    decisions: dict[tuple[int, int], bool] = {}

    class StoreAwareJob(Job):  # type: ignore[misc]
        __slots__ = ()

        @property
        def is_local(self) -> bool:
            """Whether the job stays on the submitting host."""
            if super().is_local:
                return True
            if (self.jobid, self.attempt) not in decisions and self.dag.is_running(self):
                decisions[self.jobid, self.attempt] = needs_no_work(self)
            return decisions.get((self.jobid, self.attempt), False)

    for job in jobs:
        job.__class__ = StoreAwareJob


def claim_little_if_stored(jobs: Iterable[Any], is_stored: Callable[[Any], bool]) -> None:
    """Has a local job wait for one core and nothing else, if it turns out to need no work once it has its inputs."""
    decisions: dict[tuple[int, int], bool] = {}

    class StoreAwareJob(Job):  # type: ignore[misc]
        __slots__ = ()

        @property
        def scheduler_resources(self) -> Any:
            """What the job holds while it runs. The scheduler first asks when the job is ready."""
            if (self.jobid, self.attempt) not in decisions:
                decisions[self.jobid, self.attempt] = self.threads > 1 and is_stored(self)
            if decisions[self.jobid, self.attempt]:
                return {"_cores": 1, "_nodes": 1, "_job_count": 1}
            return super().scheduler_resources

    for job in jobs:
        job.__class__ = StoreAwareJob


def start_background_jobs_at_once(workflow: Any) -> None:
    """Lets a job that claims no core start while all cores are taken. Snakemake would then start none."""
    # Imported here because it brings pandas with it.
    from snakemake.scheduling.job_scheduler import JobScheduler

    usual = JobScheduler.job_selector

    def select(scheduler: Any, jobs: Collection[Any]) -> Any:
        if scheduler.workflow is not workflow or scheduler.resources["_cores"]:
            return usual(scheduler, jobs)
        if not (without_cores := {job for job in jobs if job.scheduler_resources["_cores"] == 0}):
            return []
        scheduler.resources["_cores"] += 1
        try:
            return usual(scheduler, without_cores)
        finally:
            scheduler.resources["_cores"] -= 1

    JobScheduler.job_selector = select


def remove_incomplete_outputs(is_ours: Callable[[Path], bool]) -> None:
    """Removes those that a killed run has left. Their marks are named for their paths, in Base64, cut into folders."""
    for name, mark in files_below(OWN_FOLDER / "incomplete").items():
        with suppress(ValueError):
            output = Path(os.fsdecode(urlsafe_b64decode(name.replace("@", "").replace("/", ""))))
            if is_ours(output):
                output.unlink(missing_ok=True)
                mark.unlink()


def unlock_files_below(folder: Path) -> None:
    """Does what `snakemake --unlock` does, but not for another workflow that may be running here."""
    for listing in OWN_FOLDER.glob("locks/*.lock"):
        if os.fsencode(folder) in listing.read_bytes():
            listing.unlink()

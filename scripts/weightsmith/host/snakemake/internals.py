"""Every use of what Snakemake does not promise to keep. Check this module when Snakemake is upgraded."""

import logging
import os
import re
import sys
import threading
from base64 import urlsafe_b64decode
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.jobs import Job

from weightsmith.base.textfiles import read_text
from weightsmith.host.files import files_below
from weightsmith.host.gpu.machine import DEFAULT_PARTITION
from weightsmith.host.terminal.narrator import Narrator

OWN_FOLDER = Path(".snakemake")
CHATTER_EVENTS = (
    *("workflow_started", "run_info", "resources_info", "progress"),
    *("job_started", "group_info", "group_error", "shellcmd"),
)
CHATTER = re.compile(
    r"Building DAG|Using shell|Select jobs|Execute \d|Assuming unrestricted|host: |Complete log|Elapsed time"
    r"|Exiting because a job|Shutting down|Removing output files|Job failed, going on|Will exit after finishing"
    r"|Waiting for more resources|Errors occurred but|\w+:\s+(CalledProcessError|At least one job did not)"
)
DRY_RUN_ENDED, NOTHING_TO_DO = "This was a dry-run", "Nothing to be done"
INTERRUPTED = "Terminating processes on user request"

NeedsNoWork = Callable[[Path, list[str], Path], bool]
"""Takes a job's order, its inputs as `by_role` gives them, and its output."""


class Snakemake:
    """A view of the `workflow` that a Snakefile sees."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_main_process(self) -> bool:
        """A cluster's node reads the Snakefile again."""
        return bool(self._workflow.is_main_process)

    @property
    def resource_scopes(self) -> Collection[str]:
        return list(self._workflow.resource_settings.overwrite_resource_scopes)

    @property
    def uses_queue(self) -> bool:
        return bool(self._workflow.non_local_exec)

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.output_settings.dryrun)

    def partition_of(self, rule_name: str, wildcards: Any) -> str | None:
        """The Slurm partition that the user gives a rule's job. None where that depends on the job's input files."""
        resource = self._workflow.get_rule(rule_name).resources.get("slurm_partition")
        context = {"input": None, "attempt": 1, "threads": 1, "rulename": rule_name, "async_run": None}
        try:
            return str(resource.evaluate(wildcards, **context).value or DEFAULT_PARTITION)
        except WorkflowError:
            return None

    def config_texts(self) -> dict[str, str]:
        """What the user has written, by where: each config file, and each value that follows `--config`."""
        files = {str(path): read_text(Path(path), str(path)) for path in self._workflow.config_settings.configfiles}
        settings = (word.partition("=") for word in sys.argv if re.match(r"\w+=", word))
        return files | {f"--config {key}": value for key, _, value in settings}

    @property
    def wants_own_log(self) -> bool:
        """With --verbose, -p or --debug-dag, and in a dry run, where that log is the answer."""
        settings = self._workflow.output_settings
        return bool(settings.verbose or settings.printshellcmds or settings.debug_dag or settings.dryrun)

    def hand_screen_to(self, narrator: Narrator) -> None:
        """Log files and logger plugins still get everything, and a message that we don't know still shows."""
        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":
                # First, since --quiet's filter would hide the jobs from us.
                handler.filters.insert(0, partial(_shows, narrator))

    def on_interrupt(self, react: Callable[[], None]) -> None:
        """Snakemake takes the signal, and says so only in its log."""

        def notice(record: logging.LogRecord) -> bool:
            if str(record.msg).startswith(INTERRUPTED):
                react()
            return True

        logging.getLogger("snakemake.logging").addFilter(notice)

    def planned_outputs(self) -> dict[str, bool]:
        """The first output of each job that will run, and whether the user has forced that job."""
        return {str(job.output[0]): bool(self._workflow.dag.reason(job).forced) for job in self._planned_jobs()}

    def files_behind(self, outputs: Iterable[str]) -> set[str]:
        """Every file that the rules need in order to make these, whether or not it is there."""
        needed: set[str] = set()
        waiting = list(outputs)
        while waiting:
            path = waiting.pop()
            rule = next(each for each in self._workflow.rules if each.is_producer(path))
            fresh = set(map(str, rule.expand_input(rule.get_wildcards(path))[0])) - needed
            needed |= fresh
            waiting += fresh
        return needed

    def keep_out_of_queue(self, needs_no_work: NeedsNoWork) -> None:
        """Snakemake knows local rules, but whether a step is stored shows only for each job, once it has its inputs."""
        decisions: dict[tuple[str, int], bool] = {}

        class StoreAwareJob(Job):  # type: ignore[misc]
            __slots__ = ()

            @property
            def is_local(self) -> bool:
                if super().is_local:
                    return True
                output = str(self.output[0])
                if (output, self.attempt) not in decisions and self.dag.is_running(self):
                    inputs = self.params.inputs
                    decisions[output, self.attempt] = needs_no_work(Path(self.params.order), inputs, Path(output))
                return decisions.get((output, self.attempt), False)

        for job in self._planned_jobs():
            job.__class__ = StoreAwareJob

    def _planned_jobs(self) -> list[Any]:
        return [job for job in self._workflow.dag.needrun_jobs() if job.output]


def _shows(narrator: Narrator, record: logging.LogRecord) -> bool:
    said, event = vars(record), str(getattr(record, "event", ""))
    if event == "job_info":
        # The rule `all` has no log, and does nothing.
        if said["log"]:
            narrator.job_started(said["jobid"], Path(said["log"][0]))
    elif event == "job_finished":
        narrator.job_finished(said["job_id"])
    elif event == "job_error" and said["log"] and said["output"]:
        narrator.job_failed(str(said["output"][0]), Path(said["log"][0]), said["rule_msg"])
    elif narrator.only_lists and record.levelno <= logging.INFO:
        if str(record.msg).startswith(DRY_RUN_ENDED):
            narrator.listing_ended()
        return str(record.msg).startswith(NOTHING_TO_DO)
    else:
        return event not in CHATTER_EVENTS and not CHATTER.match(str(record.msg))
    return False


def remove_incomplete_outputs(is_ours: Callable[[Path], bool]) -> None:
    """Snakemake would stop at them. It names its marks for their paths, in Base64 and cut into folders where long."""
    for name, mark in files_below(OWN_FOLDER / "incomplete").items():
        with suppress(ValueError):
            output = Path(os.fsdecode(urlsafe_b64decode(name.replace("@", "").replace("/", ""))))
            if is_ours(output):
                output.unlink(missing_ok=True)
                mark.unlink()


def unlock_files_below(folder: Path) -> None:
    """As `snakemake --unlock` does, but not for another workflow that may be running here."""
    for listing in OWN_FOLDER.glob("locks/*.lock"):
        if os.fsencode(folder) in listing.read_bytes():
            listing.unlink()


def cancel_timers() -> None:
    """The scheduler leaves timers for jobs that will never come, and Python would wait a second for them."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()

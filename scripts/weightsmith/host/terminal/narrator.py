"""A handler of Snakemake's logger plugin interface: it tells a run how its jobs go, and decides what is on the screen.

Snakemake loads a plugin only for `--logger`, and feeds it from a queue, too late to prepare a job. So the workflow
attaches this one itself. The log file in .snakemake/log/ and any other plugin still get everything.
"""

import logging
import os
import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import snakemake
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.internals import take_console_handler
from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.terminal.progress import LISTING_VARIABLE, label_of

if TYPE_CHECKING:
    from weightsmith.host.terminal.live import LiveView


class Listener(Protocol):
    """The run that a narrator tells about."""

    own_rules: set[str]

    @property
    def has_users_rules(self) -> bool:
        """Whether the workflow has any rule that is not Weightsmith's."""

    def before_jobs(self, numbers: Collection[int]) -> None:
        """Prepares for these jobs, which start as soon as this returns."""

    def end(self) -> None:
        """Ends the run, after Snakemake's last message."""


class Narrator(LogHandlerBase):
    """Keeps our own jobs off the screen, since they speak for themselves.

    Where the user has no rules, it also hides Snakemake's commentary, and shows a live view. With --verbose, -p or
    --debug-dag, and in Snakemake's dry run, it hides nothing.
    """

    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __init__(self, output_settings: Any, run: Listener) -> None:
        super().__init__(output_settings, None)
        self.failures: dict[str, Event] = {}
        """Our failed jobs by their outputs, with what is known of one that could not say why."""
        self._run, self._console = run, take_console_handler(self)
        self._only_lists = bool(os.environ.get(LISTING_VARIABLE))
        wanted = ("verbose", "printshellcmds", "debug_dag", "dryrun")
        self._hides_nothing = not self._only_lists and any(getattr(output_settings, name) for name in wanted)
        self._is_closed = False
        self._view: LiveView | None = None
        self._labels: dict[int, str | None] = {}
        self._events: set[LogEvent | None] = set()
        self._opening: list[logging.LogRecord] = []
        self._exceptions: dict[int | None, logging.LogRecord] = {}

    def open_view(self, jobs: int) -> None:
        """Starts the live view, if this is a terminal and no other job writes to it."""
        if self._is_terse and not self._view and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            # Imported here because rich takes time to load.
            from weightsmith.host.terminal import live

            self._view = live.LiveView(jobs)

    def emit(self, record: logging.LogRecord) -> None:
        """Follows the record's event, and passes the record on to the console unless it is to be hidden."""
        event = getattr(record, "event", None)
        self._events.add(event)
        is_our_job = self._follow(event, vars(record))
        # A job's exception does not name its rule, but the next record of its thread does.
        if (exception := self._exceptions.pop(record.thread, None)) and not is_our_job:
            self._show(exception)
        if self._hides_nothing:
            self._show(record)
        elif event == LogEvent.ERROR and vars(record).get("exception") == "RuleException":
            self._exceptions[record.thread] = record
        elif not is_our_job and not (self._is_terse and self._is_commentary(event, record)):
            self._show(record)
        elif LogEvent.WORKFLOW_STARTED not in self._events:
            self._opening.append(record)

    def close(self) -> None:
        """Shows what was held back, and ends the run."""
        if self._is_closed:
            return
        self._is_closed = True
        if self._view:
            self._view.close()
        for record in (*self._exceptions.values(), *self._closing_words()):
            self._show(record)
        super().close()
        # Snakemake would swallow an exception.
        try:
            self._run.end()
        except Exception:
            traceback.print_exc()

    @property
    def _is_terse(self) -> bool:
        return not self._hides_nothing and not self._run.has_users_rules

    def _show(self, record: logging.LogRecord) -> None:
        if self._console:
            self._console.handle(record)

    def _follow(self, event: LogEvent | None, said: dict[str, Any]) -> bool:
        """Returns whether the event is about one job of ours."""
        if event in (LogEvent.RUN_INFO, LogEvent.JOB_STARTED):
            self._run.before_jobs(said.get("jobs", ()))
        elif event == LogEvent.JOB_FINISHED and said["job_id"] in self._labels:
            self._job_ended(said["job_id"], is_done=True)
            return True
        elif event == LogEvent.JOB_INFO and said["rule_name"] in self._run.own_rules:
            # A job with no output, such as that of `all`, does nothing.
            self._job_started(said["jobid"], label_of(Path(said["log"][0])) if said["output"] else None)
            return True
        elif event == LogEvent.JOB_ERROR and said["rule_name"] in self._run.own_rules and said["output"]:
            output, log = str(said["output"][0]), Path(said["log"][0])
            reason = said["rule_msg"] or f"Its output is above, or in {log}."
            self.failures[output] = Event(
                output, label_of(log), "failed", f"It ended without a message. {reason}".strip()
            )
            self._job_ended(said["jobid"], is_done=False)
            return True
        return False

    def _job_started(self, number: int, label: str | None) -> None:
        self._labels[number] = label
        if label and self._only_lists:
            print(f"{label}: to do", file=sys.stderr)
        if label and self._view:
            self._view.begin(label)

    def _job_ended(self, number: int, *, is_done: bool) -> None:
        if self._view and (label := self._labels.get(number)):
            self._view.end(label, is_done=is_done)

    def _is_commentary(self, event: LogEvent | None, record: logging.LogRecord) -> bool:
        """An executor's messages are not, and Snakemake's errors only where the summary will give their cause."""
        if record.levelno <= logging.INFO:
            return event is not None or _is_snakemakes(record)
        is_general = record.levelno == logging.ERROR and vars(record).get("exception") in (None, "WorkflowError")
        return is_general and _is_snakemakes(record) and bool(self.failures or ledger.is_interrupted())

    def _closing_words(self) -> list[logging.LogRecord]:
        # Commands such as --list-rules and --unlock start no workflow, and their messages are the answer.
        if LogEvent.WORKFLOW_STARTED not in self._events:
            return self._opening
        if not self._is_terse or LogEvent.ERROR in self._events:
            return []
        if LogEvent.RUN_INFO not in self._events:
            text = "Nothing to be done: all that was asked for is up to date."
        elif self._only_lists and LogEvent.JOB_INFO in self._events:
            jobs = len(list(filter(None, self._labels.values())))
            text = f"jobs: {jobs} to do, of which the cache may hold some. Nothing was built."
        else:
            return []
        return [logging.makeLogRecord({"msg": text, "levelno": logging.INFO, "levelname": "INFO"})]


def _is_snakemakes(record: logging.LogRecord) -> bool:
    """Executors and the user's Snakefile write to the same logger."""
    return Path(record.pathname).is_relative_to(Path(snakemake.__file__).parent)

"""One Snakemake run, from reading the Snakefile to its last message, alone or within a user's workflow.

A workflow has only one `onstart`, `onsuccess` and `onerror`, and those are the user's. So a run hears of its jobs and
of its end from the narrator.
"""

import atexit
import gc
import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from weightsmith.base.errors import UserError
from weightsmith.host.config.checking import own_part
from weightsmith.host.disk_faults import explained
from weightsmith.host.gpu.machine import DEFAULT_PARTITION
from weightsmith.host.locations import NO_SUCH_FILE
from weightsmith.host.ownership import report_paths
from weightsmith.host.plan.estimates import least_space
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import PROFILE_VARIABLE, current_site
from weightsmith.host.snakemake import cache_use, internals, ledger, recovery
from weightsmith.host.snakemake.ending import Ending
from weightsmith.host.snakemake.lookahead import is_stored, needs_no_work
from weightsmith.host.snakemake.opening import (
    print_notes,
    refuse_moved_paths,
    refuse_repeated_keys,
    stop,
    stop_at_refusals,
)
from weightsmith.host.snakemake.outcome import is_outcome_wanted
from weightsmith.host.start import end_quietly_on_interrupt, keep_bytecode
from weightsmith.host.steps.job_client import SERVER_VARIABLE
from weightsmith.host.steps.job_server import serving_jobs
from weightsmith.host.store.access import run_in_cache
from weightsmith.host.store.promises import PROMISES_VARIABLE
from weightsmith.host.terminal.narrator import Narrator
from weightsmith.records.notes import now

FOR_QUEUED_JOBS = ("WEIGHTSMITH_CACHE", PROFILE_VARIABLE, ledger.RUN_VARIABLE, PROMISES_VARIABLE)


@dataclass(frozen=True)
class Hooks:
    """What is done to results/ before these outputs are made, and at the end."""

    before: Callable[[Plan, Collection[str]], None]
    after: Callable[[Plan, Ending], None]


class Run:
    """The plan, and what the rule files need to know of the workflow that they are in."""

    _runs: ClassVar[dict[int, "Run"]] = {}

    @classmethod
    def of(cls, workflow: Any, config: Mapping[str, Any], hooks: Hooks) -> "Run":
        """Returns the workflow's one run, since each `use rule` statement reads our rules again."""
        try:
            run = cls._runs.get(id(workflow)) or cls._runs.setdefault(id(workflow), cls(workflow, config, hooks))
            run._begin_reading(config)
        except (UserError, OSError) as error:
            stop(explained(error))
        return run

    def __init__(self, workflow: Any, config: Mapping[str, Any], hooks: Hooks) -> None:
        # Spares the interpreter a last walk over everything that was imported, which takes half a second.
        atexit.register(gc.freeze)
        end_quietly_on_interrupt()
        keep_bytecode()
        internals.spare_importing_pandas()
        self.own_rules: set[str] = set()
        self._workflow, self._hooks, self._folder = workflow, hooks, Path.cwd()
        our_snakefile = Path(str(workflow.current_basedir)).resolve().parent / "Snakefile"
        self._is_alone = Path(workflow.main_snakefile).resolve() == our_snakefile
        self._config = deepcopy(self._own_part(config))
        self.absent_paths: set[Path] = set()
        """Those in results that were asked for, and were not there when the run began."""
        self._without_steps: set[str] = set()
        self._job_server = ExitStack()
        self._known_jobs: set[int] = set()
        self._wanted: set[str] = set()
        self._planned: dict[str, bool] = {}
        refuse_moved_paths(workflow)
        # A cluster's node reads the Snakefile again, and so does each job of a user's `run:` rule.
        if workflow.is_main_process:
            self.plan = self._prepare()
            self._narrator = Narrator(workflow.output_settings, self)
        else:
            self.plan = Plan(self._config, current_site((), uses_queue=False, main_process=False))

    @property
    def has_users_rules(self) -> bool:
        """Whether the workflow has any rule that is not Weightsmith's."""
        return len(self._workflow.rules) > len(self.own_rules)

    @property
    def name_of_all(self) -> str:
        """The name of the rule that asks for everything. It leaves `all` to a user who would not rename it."""
        return "all" if self._is_alone or self.imported_name("all") != "all" else "weightsmith"

    def imported_name(self, rule_name: str) -> str:
        """Returns the name that a rule of ours has in the user's workflow. Call it while the rules are being read."""
        return internals.as_imported(self._workflow, rule_name, "")[0]

    def end_reading(self) -> None:
        """Notes which rules are ours, and leaves the default target to the user's workflow if that has any rule."""
        workflow = self._workflow
        self.own_rules |= {rule.name for rule in workflow.rules} - self._earlier_rules
        if self._earlier_default is not None:
            workflow.default_target = self._earlier_default
        elif not self._is_alone and workflow.default_target:
            workflow.default_target = internals.Fallback(workflow.default_target)

    def partition_of(self, rule_name: str, wildcards: Any) -> str | None:
        """Returns the Slurm partition of a rule's job, or None where that depends on the job's input files."""
        return internals.resource_of(self._workflow, rule_name, "slurm_partition", wildcards, DEFAULT_PARTITION)

    def is_made_by_user(self, *paths: Path | str) -> bool:
        """Whether one of the user's rules has a pattern that matches any of these paths."""
        rules = (rule for path in paths for rule in internals.producers(self._workflow, str(path)))
        return self.has_users_rules and any(rule.name not in self.own_rules for rule in rules)

    def force(self, output: str) -> None:
        """Has the job of this output run, even though nothing that follows it is missing."""
        if self._workflow.is_main_process:
            internals.force(self._workflow, output)

    def stands_alone(self, manifest: str) -> bool:
        """Whether this result is finished, has lost some of its steps, and is not to be made again by force."""
        return manifest in self._without_steps and not internals.forces_any(self._workflow)

    def files_behind(self, outputs: Collection[str]) -> set[str]:
        """Returns every file that our rules need in order to make these, whether or not it is there."""
        needed: set[str] = set()
        waiting = list(outputs)
        while waiting:
            path = waiting.pop()
            rule = next(each for each in internals.producers(self._workflow, path) if each.name in self.own_rules)
            fresh = set(internals.inputs_behind(rule, path)) - needed - {NO_SUCH_FILE}
            needed |= fresh
            waiting += fresh
        return needed

    def before_jobs(self, numbers: Collection[int]) -> None:
        """Opens the ledger for all our jobs in the graph. It does so again when a user's checkpoint has added some."""
        if self._known_jobs and self._known_jobs.issuperset(numbers):
            return
        if Path.cwd() != self._folder:
            stop("`workdir:` comes after Weightsmith's rules, which have settled in another folder. Move it up.")
        jobs = internals.jobs_of(self._workflow)
        self._known_jobs = {job.jobid for job, _, _ in jobs}
        ours = [each for each in jobs if each[0].rule.name in self.own_rules and each[0].output]
        self._wanted |= {str(job.output[0]) for job, _, _ in ours}
        self._wanted |= self._without_steps & {str(path) for job, _, _ in jobs for path in job.input}
        pending = {str(job.output[0]): (job, is_forced) for job, is_pending, is_forced in ours if is_pending}
        fresh = {output: each for output, each in pending.items() if output not in self._planned}
        if self._workflow.output_settings.dryrun:
            stop_at_refusals(self.plan, fresh)
        elif fresh:
            self._schedule(fresh)

    def end(self) -> None:
        """Closes the ledger and has the run concluded, if any job of ours was to run or a command is waiting."""
        if self._planned and ledger.is_interrupted():
            internals.wait_for_local_jobs(self._workflow)
        # The scheduler leaves timers for jobs that will never come, and Python would wait a second for them.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()
        # --touch runs no job, and so would leave an empty file in the place of each.
        for path in self.absent_paths if self._workflow.touch else ():
            if path.is_file() and not path.stat().st_size:
                path.unlink()
        self._job_server.close()
        if not (planned := set(self._planned)):
            if is_outcome_wanted() and not self._workflow.output_settings.dryrun:
                self._hooks.after(self.plan, Ending(set(), set(), set(), [], now(), False, True))
            return
        started_at, is_interrupted = ledger.started_at(), ledger.is_interrupted()
        events = ledger.close_run()
        if not is_interrupted:
            events = self._narrator.failures | events
        not_made = planned - {output for output, event in events.items() if event.status != "failed"}
        may_report = not self.is_made_by_user(*report_paths().values())
        ending = Ending(self._wanted, planned, not_made, list(events.values()), started_at, is_interrupted, may_report)
        self._hooks.after(self.plan, ending)
        if not is_interrupted:
            cache_use.trim_after_run(has_failed=bool(not_made))

    def _own_part(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        return config if self._is_alone else own_part(config)

    def _begin_reading(self, config: Mapping[str, Any]) -> None:
        if self._own_part(config) != self._config:
            raise UserError("Weightsmith is imported twice, with two configs. Import it once, with all the models.")
        self._earlier_rules = {rule.name for rule in self._workflow.rules}
        self._earlier_default = self._workflow.default_target

    def _prepare(self) -> Plan:
        workflow = self._workflow
        uses_queue, follows_params = internals.command_line()
        site = current_site(
            workflow.resource_settings.overwrite_resource_scopes, uses_queue=uses_queue, main_process=True
        )
        cache_use.require_room_to_start(dry_run=workflow.output_settings.dryrun)
        refuse_repeated_keys(workflow.configfiles)
        has_folder = recovery.enter_folder(dry_run=workflow.output_settings.dryrun)
        os.umask(umask := os.umask(0o077))
        held = ExitStack()
        held.enter_context(run_in_cache())
        atexit.register(held.close)
        plan = Plan(self._config, site)
        if has_folder:
            manifests = recovery.forget_what_is_gone(plan)
            self._without_steps = cache_use.results_without_steps(plan, manifests)
            if not follows_params:
                recovery.forget_what_has_changed(plan)
        # A cache that a group shares has widened it, and the user's own jobs would inherit that.
        if not self._is_alone:
            os.umask(umask)
        print_notes(plan)
        return plan

    def _schedule(self, jobs: Mapping[str, tuple[Any, bool]]) -> None:
        """Takes each job and whether it is forced, by its output."""
        uses_queue = self._workflow.non_local_exec
        if not self._planned:
            ledger.open_run(jobs_are_children=not uses_queue)
            ledger.listen_for_interrupts()
            # That of a run which has started this one.
            os.environ.pop(SERVER_VARIABLE, None)
            if not uses_queue:
                self._job_server.enter_context(serving_jobs())
                internals.start_background_jobs_at_once(self._workflow)
        self._planned |= {output: is_forced for output, (_, is_forced) in jobs.items()}
        forced = [output for output, is_forced in self._planned.items() if is_forced]
        ledger.schedule(forced, least_space(self.plan.models.values(), self._planned))
        # A user's checkpoint may add jobs, and those may read any manifest.
        is_whole_graph = not any(rule.is_checkpoint for rule in self._workflow.rules)
        cache_use.use_inputs({str(path) for job, _ in jobs.values() for path in job.input}, are_all=is_whole_graph)
        if uses_queue:
            self._workflow.register_envvars(*filter(os.environ.__contains__, FOR_QUEUED_JOBS))
            internals.keep_out_of_queue((job for job, _ in jobs.values()), needs_no_work)
        else:
            internals.claim_little_if_stored((job for job, _ in jobs.values()), is_stored)
        self._hooks.before(self.plan, jobs)
        self._narrator.open_view(len(jobs))

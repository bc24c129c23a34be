"""The beginning and the end of a Snakemake run."""

import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from weightsmith.build import ledger, store
from weightsmith.build.images import find_image
from weightsmith.build.locations import REPORTS, WORK, image
from weightsmith.build.manifest import find_manifest
from weightsmith.build.plan import Plan
from weightsmith.build.recovery import RUNNER_VARIABLE, enter_folder
from weightsmith.build.setting import current_setting
from weightsmith.build.space import LEAST_FREE_BYTES, explained, needed_from, require_space
from weightsmith.errors import UserError
from weightsmith.release.summary import summary

# `--quiet progress` leaves these, some of them for every job.
CHATTER = ("Building DAG", "Using shell", "Select jobs", "Execute ")


def prepare(config: Mapping[str, Any], workflow: Any) -> Plan:
    main_process, marks = workflow.is_main_process, workflow.resource_settings.overwrite_resource_scopes
    # Spares the interpreter a last walk over everything that was imported, which takes half a second.
    atexit.register(gc.freeze)
    if "progress" in map(str, workflow.output_settings.quiet or ()):
        logging.getLogger("snakemake.logging").addFilter(lambda record: not str(record.msg).startswith(CHATTER))
    try:
        if main_process:
            require_space(Path(), LEAST_FREE_BYTES)
            enter_folder()
        plan = Plan(config, current_setting(marks, main_process=main_process))
        if main_process:
            held = ExitStack()
            held.enter_context(store.in_use())
            atexit.register(held.close)
            _forget_what_is_gone(plan)
            _explain_engines(plan)
    except (UserError, OSError) as error:
        sys.exit(f"error: {explained(error)}")
    return plan


def _forget_what_is_gone(plan: Plan) -> None:
    """Snakemake sees only manifests, so those whose files are missing or damaged have to go."""
    for key, wanted in plan.images.items():
        if Path(image(key)).exists() and not find_image(wanted):
            Path(image(key)).unlink()
    for name in plan.models:
        folder = WORK / "models" / name
        damaged = False
        for path in list(folder.rglob("*.json")):
            manifest = find_manifest(path)
            # A user's own files are hashed by their job, when their fingerprints have changed.
            if manifest and manifest.outside and path.stem != "result":
                continue
            changed = manifest.changed_files() if manifest else []
            if manifest is None or changed:
                path.unlink()
                damaged |= manifest is None or any(manifest.path(file).exists() for file in changed)
        # What `cache gc` took is rebuilt when it is needed, but damage is mended at once.
        for path in folder.glob("*/result.json") if damaged else ():
            path.unlink()


def _explain_engines(plan: Plan) -> None:
    """Here too, since a dry run and a run with nothing to do end without a summary."""
    for model in plan.models.values():
        for target, engine in model.engines.items():
            deferral = [f"It is deferred to {engine.device}; docs/jetson.md says how to finish it there."]
            if notes := engine.notes + deferral * (target in model.deferred):
                print(f"{model.name} {target}:", *notes, file=sys.stderr)


def announce(plan: Plan, workflow: Any) -> None:
    dag = workflow.dag
    jobs = [job for job in dag.needrun_jobs() if job.output]
    forced = [job for job in jobs if dag.reason(job).forced]
    outputs = [str(job.output[0]) for job in jobs]
    space = needed_from(outputs, {name: model.least_sizes for name, model in plan.models.items()})
    ledger.open_run(outputs, (str(job.output[0]) for job in forced), space)
    # A queue's jobs are no descendants of ours.
    os.environ[RUNNER_VARIABLE] = str(0 if workflow.non_local_exec else os.getpid())
    if workflow.non_local_exec:
        # Imported here because it brings all the jobs' code with it.
        from weightsmith.build.placement import serve_stored_jobs_locally

        serve_stored_jobs_locally(jobs)


def conclude(plan: Plan) -> None:
    # The scheduler has left timers for jobs that will never come, and Python would wait a second for them.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()
    events, not_made = ledger.close_run()
    made = {pair: path not in not_made and Path(path).exists() for pair, path in plan.results().items()}
    if str(REPORTS["html"]) in not_made:
        # Its job has waited in vain for a result that failed.
        from weightsmith.release.report import write_report

        # What has failed the run, such as a full disk, may fail this too, and the summary says more.
        with suppress(OSError):
            write_report()
    print(summary(made, plan.deferred(), events), flush=True)

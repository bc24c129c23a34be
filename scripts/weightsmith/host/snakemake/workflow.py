"""The beginning of a Snakemake run."""

import atexit
import gc
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError, listing, printable
from weightsmith.engines.llamacpp.layout import SOURCE_ROLE
from weightsmith.host.config.duplicates import refuse_duplicate_keys
from weightsmith.host.config.flags import with_flags
from weightsmith.host.disk_faults import LEAST_FREE_BYTES, explained
from weightsmith.host.locations import IMAGE_SUFFIX
from weightsmith.host.plan.estimates import least_space
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import current_site
from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.internals import Snakemake
from weightsmith.host.snakemake.orphans import RUNNER_VARIABLE
from weightsmith.host.snakemake.recovery import enter_folder, forget_what_is_gone
from weightsmith.host.start import end_quietly_on_interrupt
from weightsmith.host.store.access import run_in_cache
from weightsmith.host.terminal.narrator import Narrator


def prepare(config: Mapping[str, Any], snakemake: Snakemake, narrator: Narrator) -> Plan:
    # Spares the interpreter a last walk over everything that was imported, which takes half a second.
    atexit.register(gc.freeze)
    end_quietly_on_interrupt()
    if snakemake.is_main_process and (narrator.only_lists or not snakemake.wants_own_log):
        snakemake.hand_screen_to(narrator)
    try:
        site = current_site(snakemake.resource_scopes, main_process=snakemake.is_main_process)
        if not snakemake.is_main_process:
            return Plan(config, site)
        require_space(Path(), LEAST_FREE_BYTES)
        for origin, text in snakemake.config_texts().items():
            refuse_duplicate_keys(text, origin)
        has_folder = enter_folder(dry_run=snakemake.is_dry_run)
        held = ExitStack()
        held.enter_context(run_in_cache())
        atexit.register(held.close)
        plan = Plan(config, site)
        if has_folder:
            forget_what_is_gone(plan)
    except (UserError, OSError) as error:
        sys.exit(f"error: {with_flags(explained(error))}")
    _explain_engines(plan)
    _name_unused_keys(plan)
    if snakemake.is_dry_run:
        _end_with_refusals(plan)
    return plan


def _name_unused_keys(plan: Plan) -> None:
    for model in plan.models.values():
        if keys := model.survey.unused_task_keys:
            named = printable(listing((f"`{key:.60}`" for key in keys), most=10))
            print(f"note: {model.name}: these keys of its tasks play no part: {named}.", file=sys.stderr)


def _end_with_refusals(plan: Plan) -> None:
    """In a real run each is a job that fails, but a dry run runs no job."""
    refusals = {
        message: f"{model.name} {target}"
        for model in plan.models.values()
        for target, message in reversed(model.refusals.items())
    }
    if refusals:
        sys.exit("\n".join(f"error: {label}: {with_flags(message)}" for message, label in refusals.items()))


def _explain_engines(plan: Plan) -> None:
    """Here too, since a dry run and a run with nothing to do end without a summary."""
    for model in plan.models.values():
        for target, engine in model.engines.items():
            notes = list(engine.notes)
            if target in model.deferred:
                notes.append(f"It is deferred to {engine.device}; docs/jetson.md says how to finish it there.")
            if notes:
                print(f"{model.name} {target}:", *notes, file=sys.stderr)


def needed_images(plan: Plan, snakemake: Snakemake) -> list[str]:
    """Those on the way to the results, and llama.cpp's source. A refused target comes too, so that its job says why."""
    results = plan.results()
    images = [
        path
        for path in snakemake.files_behind(results.values())
        if path.endswith((IMAGE_SUFFIX, f"/{SOURCE_ROLE}.json"))
    ]
    refused = [path for (name, target), path in results.items() if target in plan.models[name].refusals]
    return [*sorted(images), *refused]


def announce(plan: Plan, snakemake: Snakemake, narrator: Narrator) -> None:
    planned = snakemake.planned_outputs()
    forced = [output for output, is_forced in planned.items() if is_forced]
    ledger.open_run(ledger.Schedule(list(planned), forced, least_space(plan.models.values(), planned)))
    # A queue's jobs are no descendants of ours.
    os.environ[RUNNER_VARIABLE] = str(0 if snakemake.uses_queue else os.getpid())
    snakemake.on_interrupt(ledger.note_interrupt)
    if snakemake.uses_queue:
        snakemake.keep_out_of_queue(_needs_no_work)
    if not snakemake.wants_own_log:
        narrator.open(len(planned))


def _needs_no_work(order: Path, inputs: list[str], output: Path) -> bool:
    # Imported here because it brings all the jobs' code with it.
    from weightsmith.host.steps.jobs import needs_no_work
    from weightsmith.host.steps.request import read_order
    from weightsmith.host.steps.roles import read_roles

    try:
        return needs_no_work(read_order(order), read_roles(inputs), output)
    # Whatever is wrong, the job itself will say so.
    except (UserError, OSError):
        return False

"""What a run refuses, and what it remarks on, before its first job."""

import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from weightsmith.base.errors import UserError, listing, printable
from weightsmith.base.textfiles import read_text
from weightsmith.host.config.checking import refuse_duplicate_keys
from weightsmith.host.config.flags import with_flags
from weightsmith.host.locations import RESULTS, WORK
from weightsmith.host.plan.plan import Plan
from weightsmith.host.snakemake import internals
from weightsmith.host.snakemake.outcome import leave_outcome
from weightsmith.records.outcomes import RunOutcome


def stop(message: str) -> NoReturn:
    """Ends the run with an error, and with no traceback of Snakemake's."""
    # A full disk may be the reason.
    with suppress(OSError):
        leave_outcome(RunOutcome(error=message))
    sys.exit(f"error: {with_flags(message)}")


def refuse_moved_paths(workflow: Any) -> None:
    """Refuses a workflow that imports our rules with other paths."""
    paths = [f"{folder}/any" for folder in (RESULTS, WORK, "logs")]
    if any(internals.as_imported(workflow, "", path)[1] != path for path in paths):
        raise UserError(
            "Weightsmith writes to results/ and logs/ of the working folder, so its paths can't be moved by a module's "
            "`prefix:` or `replace_prefix:`, or by a default storage provider. Leave that out. To build somewhere "
            "else, use `workdir:` or --directory."
        )


def refuse_repeated_keys(config_files: Iterable[Path | str]) -> None:
    """Refuses a key that a config file or --config gives twice, of which Snakemake would keep the last."""
    for path in config_files:
        refuse_duplicate_keys(read_text(Path(path), str(path)), str(path))
    for key, _, value in (word.partition("=") for word in sys.argv if re.match(r"\w+=", word)):
        refuse_duplicate_keys(value, f"--config {key}")


def print_notes(plan: Plan) -> None:
    """Prints the plan's notes. Not in the summary alone, since a dry run and a run with nothing to do have none."""
    for model in plan.models.values():
        for target, engine in model.engines.items():
            notes = list(engine.notes)
            if target in model.deferred:
                notes.append(f"It is deferred to {engine.device}; docs/jetson.md says how to finish it there.")
            elif engine.is_cross_compiled and not engine.is_run:
                notes.append(f"It is compiled here for {engine.device}; docs/jetson.md says how to take it there.")
            if notes:
                print(f"{model.name} {target}:", *notes, file=sys.stderr)
        for note in dict.fromkeys(model.notes):
            print(f"note: {model.name}: {note}", file=sys.stderr)
        if keys := model.survey.unused_task_keys:
            named = printable(listing((f"`{key:.60}`" for key in keys), most=10))
            print(f"note: {model.name}: these keys of its tasks play no part: {named}.", file=sys.stderr)


def stop_at_refusals(plan: Plan, outputs: Collection[str]) -> None:
    """Ends a dry run at the refused targets. In a real run each is a job that fails, but a dry run runs no job."""
    results = plan.results()
    refusals = {
        message: f"{name} {target}"
        for name, model in plan.models.items()
        for target, message in reversed(model.refusals.items())
        if results.get((name, target)) in outputs
    }
    if refusals:
        sys.exit("\n".join(f"error: {label}: {with_flags(message)}" for message, label in refusals.items()))

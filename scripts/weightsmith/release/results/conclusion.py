"""What a Snakemake run does to results/ as it starts, and as it ends, whether or not it has failed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from weightsmith.host.files import save_record
from weightsmith.host.locations import FAILURES, HANDOFF, WORK, result_folder
from weightsmith.host.ownership import report_paths
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.internals import Snakemake, cancel_timers
from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.store.privacy import USERS_TEXT_ROLES
from weightsmith.host.terminal.narrator import Narrator
from weightsmith.records.verdict import GATE_FAILURE
from weightsmith.release.pages.report import write_report
from weightsmith.release.pages.summary import summary
from weightsmith.release.results.outdated import UNFINISHED, mark_outdated


def outdate_planned_results(plan: Plan, snakemake: Snakemake) -> None:
    """Beforehand, since a run that is killed has no end."""
    for _, folder, manifest in _results_among(plan, snakemake.planned_outputs()):
        # Or a return to the earlier config would find nothing to do, and leave the mark.
        manifest.unlink(missing_ok=True)
        mark_outdated(folder, UNFINISHED)


def conclude(plan: Plan, narrator: Narrator) -> None:
    narrator.close()
    cancel_timers()
    started_at, is_interrupted = ledger.started_at(), ledger.is_interrupted()
    events, not_made = ledger.close_run()
    if not is_interrupted:
        events += narrator.silent_failures(events)
    made = {pair: path not in not_made and Path(path).exists() for pair, path in plan.results().items()}
    failures = {}
    for (name, target), folder, _ in _results_among(plan, not_made):
        failures[f"{name}/{target}"] = _cause(plan, name, target, events)
        mark_outdated(folder, _fit_to_pass_on(failures[f"{name}/{target}"], plan.models[name]))
    # What has failed the run, such as a full disk, may fail these too, and the summary says more.
    with suppress(OSError):
        save_record(FAILURES, failures)
        # Its job has waited in vain for a result that failed.
        if failures or str(report_paths()["html"]) in not_made:
            write_report()
    print(summary(made, plan.deferred(), events, started_at), flush=True)
    if is_interrupted:
        print("interrupted: finished steps are kept, so the same command goes on from here.", flush=True)


def _fit_to_pass_on(cause: str, model: PlannedModel) -> str:
    """The mark lies in the result's folder, and any error but the gate's may quote a user's text or a secret link."""
    may_be_private = "://" in cause or any(model.options.address(role) for role in USERS_TEXT_ROLES)
    if may_be_private and cause != UNFINISHED and not cause.startswith(GATE_FAILURE):
        return f"That run failed, and its error is in logs/{model.name}/."
    return cause


def _results_among(plan: Plan, outputs: Collection[str]) -> Iterator[tuple[tuple[str, str], Path, Path]]:
    deferred = plan.deferred()
    for (name, target), path in plan.results().items():
        if path in outputs:
            yield (
                (name, target),
                HANDOFF / name if (name, target) in deferred else result_folder(name, target),
                Path(path),
            )


def _cause(plan: Plan, name: str, target: str, events: list[Event]) -> str:
    """The failure of one of the target's own jobs, or else of one that it shares."""
    model, failed = WORK / "models" / name, [event for event in events if event.status == "failed"]
    of_model = [event for event in failed if Path(event.output).is_relative_to(model)]
    own = [event for event in of_model if Path(event.output).parent == model / target]
    shared = [event for event in of_model if Path(event.output).parent.name not in plan.models[name].targets]
    return next((event.message for event in (*own, *shared, *of_model, *failed)), UNFINISHED)

"""What a Snakemake run does to results/ as it starts, and as it ends, whether or not it has failed."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from weightsmith.host.files import save_record
from weightsmith.host.locations import FAILURES, WORK, result_folder
from weightsmith.host.ownership import report_paths
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.snakemake.ending import Ending
from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.snakemake.outcome import is_outcome_wanted, leave_outcome
from weightsmith.host.store.privacy import USERS_TEXT_ROLES
from weightsmith.records.outcomes import Outcome, RunOutcome
from weightsmith.records.verdict import GATE_FAILURE
from weightsmith.release.choosing.conclusion import conclude_comparison
from weightsmith.release.pages.report import write_report
from weightsmith.release.pages.summary import summary
from weightsmith.release.results.outdated import UNFINISHED, mark_outdated
from weightsmith.release.results.over_budget import figures_path, keep_figures, read_figures
from weightsmith.release.results.shelf import figures_of, recommended_results


def outdate_results(plan: Plan, outputs: Collection[str]) -> None:
    """Marks the results that are about to be rebuilt. It does so beforehand, since a run that is killed has no end."""
    for pair, manifest in plan.outputs().items():
        if manifest in outputs:
            # Or a return to the earlier config would find nothing to do, and leave the mark.
            Path(manifest).unlink(missing_ok=True)
            figures_path(*pair).unlink(missing_ok=True)
            mark_outdated(plan.folder_of(*pair), UNFINISHED)


def conclude(plan: Plan, ending: Ending) -> None:
    """Ends a build or a comparison, and tells the command that has started it what became of each file."""
    if plan.comparison.files:
        outcome = conclude_comparison(plan, ending)
    else:
        if ending.planned:
            _conclude_build(plan, ending)
        outcome = _outcome_of_build(plan, ending) if is_outcome_wanted() else RunOutcome()
    with suppress(OSError):
        leave_outcome(outcome)
    if ending.is_interrupted:
        print("interrupted: finished steps are kept, so the same command goes on from here.", flush=True)


def _conclude_build(plan: Plan, ending: Ending) -> None:
    """Notes why each result was not made, brings the report up to date, and prints the summary."""
    failures = {event.output: event.message for event in ending.events if event.status == "failed"}
    for name, target in _results_among(plan, ending.not_made):
        cause = failures[f"{name}/{target}"] = _cause(plan, name, target, ending.events)
        mark_outdated(plan.folder_of(name, target), _fit_to_pass_on(cause, plan.models[name]))
    # What has failed the run, such as a full disk, may fail these too, and the summary says more.
    with suppress(OSError):
        save_record(FAILURES, failures)
        for name, target in _results_among(plan, ending.not_made):
            keep_figures(plan.models[name], target, ending)
        # Its job was not asked for, or has waited in vain for a result that failed.
        lacks_report = str(report_paths()["html"]) not in ending.planned - ending.not_made
        if lacks_report and ending.may_write_report and _results_among(plan, ending.planned):
            write_report()
    made = {pair: path not in ending.not_made for pair, path in _results_among(plan, ending.wanted).items()}
    deferred = [pair for pair in plan.deferred() if pair in made]
    engines = {(name, target): plan.models[name].engines.get(target) for name, target in made}
    cross_built = [pair for pair, engine in engines.items() if engine and engine.is_cross_compiled]
    print(summary(made, deferred, ending.events, ending.started_at, cross_built), flush=True)


def _outcome_of_build(plan: Plan, ending: Ending) -> RunOutcome:
    reasons = {(name, each.name): each.reason for name in plan.models for each in recommended_results(name)}
    outcomes = []
    for (name, target), manifest in plan.results().items():
        folder = str(result_folder(name, target))
        if manifest in ending.not_made:
            outcomes.append(Outcome(folder, read_figures(name, target), _cause(plan, name, target, ending.events)))
        elif ending.manifest(manifest):
            gate = figures_of(name, target, is_deferred=target in plan.models[name].deferred)
            outcomes.append(Outcome(folder, gate, recommended=reasons.get((name, target))))
    has_failed = any(event.status == "failed" and not event.is_over_budget for event in ending.events)
    return RunOutcome(outcomes, has_failed=has_failed)


def _fit_to_pass_on(cause: str, model: PlannedModel) -> str:
    """The mark lies in the result's folder, and any error but the gate's may quote a user's text or a secret link."""
    may_be_private = "://" in cause or any(model.options.address(role) for role in USERS_TEXT_ROLES)
    if may_be_private and cause != UNFINISHED and not cause.startswith(GATE_FAILURE):
        return f"That run failed, and its error is in logs/{model.name}/."
    return cause


def _results_among(plan: Plan, outputs: Collection[str]) -> dict[tuple[str, str], str]:
    return {pair: manifest for pair, manifest in plan.results().items() if manifest in outputs}


def _cause(plan: Plan, name: str, target: str, events: list[Event]) -> str:
    """The failure of one of the target's own jobs, or else of one that it shares."""
    model, failed = WORK / "models" / name, [event for event in events if event.status == "failed"]
    of_model = [event for event in failed if Path(event.output).is_relative_to(model)]
    own = [event for event in of_model if Path(event.output).parent == model / target]
    shared = [event for event in of_model if Path(event.output).parent.name not in plan.models[name].targets]
    return next((event.message for event in (*own, *shared, *of_model, *failed)), UNFINISHED)

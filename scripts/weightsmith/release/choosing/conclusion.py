"""Ends a run of `weightsmith compare`: scores the files against each other, and writes and prints what was found."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError
from weightsmith.evaluate.checks.budgets import LOGIT_BUDGETS, TASK_BUDGETS, budgets_among, check_budgets
from weightsmith.evaluate.exams.tasks.marks import MARKS_FILE, Marks, read_marks, scored
from weightsmith.host.files import PRIVATE, drafts_for, save_record, save_text
from weightsmith.host.locations import COMPARISON, RESULTS, WORK, work
from weightsmith.host.plan.plan import Plan
from weightsmith.host.snakemake.ending import Ending
from weightsmith.host.store.answers import compared_answers_path
from weightsmith.host.store.manifest import Manifest, find_manifest
from weightsmith.records.outcomes import Comparison, Outcome, RunOutcome
from weightsmith.records.verdict import FAILED, without_gate_words
from weightsmith.release.choosing.compared import compared_evaluation
from weightsmith.release.choosing.recommendation import recommend
from weightsmith.release.pages.comparison import comparison_summary
from weightsmith.release.pages.report import write_report
from weightsmith.release.results.outdated import UNFINISHED

Parts = Mapping[str, Manifest]


def conclude_comparison(plan: Plan, ending: Ending) -> RunOutcome:
    """Prints the comparison, and puts it into the report in the place of the last one."""
    files = plan.comparison.files
    measured = {name: parts for name in files if (parts := _parts_of(plan, name, ending))}
    marks = {name: read_marks(parts["marks"].path(MARKS_FILE)) for name, parts in measured.items() if "marks" in parts}
    outcomes = []
    for number, (name, file) in enumerate(files.items(), 1):
        try:
            if name not in measured:
                raise UserError(file.refusal or _cause(plan, name, ending))
            outcomes.append(_outcome(plan, name, measured[name], marks, compared_answers_path(number)))
        except UserError as error:
            outcomes.append(Outcome(file.label, error=_reason(str(error), file.label)))
    passed = {str(n): each.evaluation for n, each in enumerate(outcomes) if each.evaluation and each.evaluation.passed}
    if passed and len(measured) > 1:
        chosen = recommend(passed)
        outcomes[int(chosen.name)] = structs.replace(outcomes[int(chosen.name)], recommended=chosen.reason)
    comparison = Comparison(1, plan.comparison.source_label, outcomes)
    if not ending.is_interrupted:
        # A full disk may be what has failed the run, and the summary says more.
        with suppress(OSError):
            save_record(COMPARISON, comparison)
            write_report()
        print(comparison_summary(comparison, ending), flush=True)
    return RunOutcome(outcomes)


def _reason(message: str, label: str) -> str:
    """Returns an error without the file's own name at its start, since that is shown beside it."""
    return re.sub(rf"\A(?:(?:/\S*)?{re.escape(Path(label).name)}: )+", "", without_gate_words(message))


def _parts_of(plan: Plan, name: str, ending: Ending) -> Parts | None:
    """Returns None unless all of them have been made."""
    paths = plan.comparison.files[name].parts
    found = {role: each for role, path in paths.items() if (each := ending.manifest(path))}
    return found if paths and len(found) == len(paths) else None


def _cause(plan: Plan, name: str, ending: Ending) -> str:
    """Returns the failure of one of the file's own jobs, or else of one that it has waited for."""
    failed = [event for event in ending.events if event.status == "failed"]
    folders = {each: WORK / "models" / each for each in plan.comparison.files}
    own = [event.message for event in failed if Path(event.output).is_relative_to(folders[name])]
    shared = [event for event in failed if not any(map(Path(event.output).is_relative_to, folders.values()))]
    return next(iter([*own, *(f"{event.label}: {event.message}" for event in shared)]), UNFINISHED)


def _outcome(plan: Plan, name: str, parts: Parts, marks: Mapping[str, Marks], answers_path: Path) -> Outcome:
    file, budgets, source = plan.comparison.files[name], plan.models[name].budgets, plan.comparison.source
    checks = check_budgets(budgets_among(budgets, LOGIT_BUDGETS), parts["measured"].verdict()) if source else []
    tasks = None
    if name in marks:
        against = "the source" if source else "the first file"
        # Without a source, that is the first file that could be scored.
        baseline = read_marks(parts["source_marks"].path(MARKS_FILE)) if source else next(iter(marks.values()))
        tasks, answers = scored(baseline, marks[name], against)
        save_text(answers_path, answers, drafts_for(RESULTS), mode=PRIVATE)
        if not source and "max_task_drop" in budgets and next(iter(plan.comparison.files)) not in marks:
            # The comparison has failed already, and no other file may stand in for the one that sets the bar.
            budgets = {option: limit for option, limit in budgets.items() if option != "max_task_drop"}
            tasks.warn("tasks", "It was not held to --max-task-drop, since the first file could not be scored.")
        checks += check_budgets(budgets_among(budgets, TASK_BUDGETS), tasks, against=against)
    checkpoint = find_manifest(Path(work("checkpoint", source))) if source else None
    missed = " ".join(check.detail for check in checks if check.status == FAILED)
    return Outcome(file.label, compared_evaluation(file, parts, checkpoint, tasks, checks), missed or None)

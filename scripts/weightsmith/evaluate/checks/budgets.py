"""The limits that a user can put on what quantisation may cost. The host applies them to a judge's verdict."""

import operator
from collections.abc import Collection, Mapping, Sequence

from weightsmith.base.errors import listing
from weightsmith.records.verdict import FAILED, NO_REFERENCE, PASSED, Check, CheckFailed, Verdict, joint_failure

LOGIT_BUDGETS = {
    "max_kl": ("mean_kl", operator.le),
    "min_top1": ("top1_agreement", operator.ge),
    "max_perplexity_ratio": ("perplexity_ratio", operator.le),
}
TASK_BUDGETS = {"max_task_drop": ("task_drop", operator.le), "min_task_score": ("task_score", operator.ge)}
BUDGETS = LOGIT_BUDGETS | TASK_BUDGETS
MOST_ROWS_NAMED = 20


class BudgetMissed(CheckFailed):
    """The artifact is right, and costs more than its user allows."""

    def __init__(self, missed: Sequence[Check]) -> None:
        joint = joint_failure(missed)
        super().__init__(joint.check, f"{joint.detail} Ask for a type with more bits, or change the budget.")


def budgets_among(budgets: Mapping[str, float], options: Collection[str]) -> dict[str, float]:
    """Returns those of the user's budgets that one verdict has the figures for."""
    return {option: limit for option, limit in budgets.items() if option in options}


def check_budgets(budgets: Mapping[str, float], verdict: Verdict, *, against: str = "the source") -> list[Check]:
    """Holds the figures against the user's limits, with a failed check for each miss. Raises where one has no use."""
    checks = []
    for option, (figure, within) in BUDGETS.items():
        if option not in budgets:
            continue
        _refuse_if_meaningless(option, figure, verdict, against)
        detail = f"{figure} is {verdict.quality[figure]:.4g}, and options.eval.{option} is {budgets[option]}."
        if within(verdict.quality[figure], budgets[option]):
            checks.append(Check(option, PASSED, detail))
        else:
            checks.append(Check(option, FAILED, detail + _rows_at_fault(option, verdict, against)))
    return checks


def _refuse_if_meaningless(option: str, figure: str, verdict: Verdict, against: str) -> None:
    if verdict.level == NO_REFERENCE:
        reason = "transformers can't run this model, so there is nothing to compare with."
        raise CheckFailed(option, f"{reason} Remove options.eval.{option}.")
    if figure not in verdict.quality:
        if verdict.tasks:
            reason = "No task has an expected answer, so there is no score."
            raise CheckFailed(option, f"{reason} Add `expected` to the rows, or use options.eval.max_task_drop.")
        raise CheckFailed(option, f"This runtime gives no {figure}. Use max_kl instead.")
    if option == "max_task_drop" and verdict.tasks and not verdict.tasks.can_show_a_loss:
        raise CheckFailed(
            option,
            f"Even {against} gets no task right, so any artifact would meet this budget. Correct the rows' `expected` "
            f"and `max_tokens`, or remove options.eval.{option}.",
        )


def _rows_at_fault(option: str, verdict: Verdict, against: str) -> str:
    """By their numbers, since this text is also written into the folder of an earlier result."""
    if not (scores := verdict.tasks):
        return ""
    if option == "min_task_score":
        named, rows = "it gets wrong", scores.wrong_rows or []
    else:
        named, rows = f"only {against} gets right", [each["row"] for each in scores.regressions]
    return f" {scores.in_words(against)} Rows that {named}: {listing(map(str, rows), MOST_ROWS_NAMED)}."

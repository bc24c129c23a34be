"""The limits that a user can put on what quantisation may cost. The host applies them to a judge's verdict."""

import operator
from collections.abc import Mapping

from weightsmith.base.errors import listing
from weightsmith.records.verdict import NO_REFERENCE, PASSED, Check, CheckFailed, Verdict

LOGIT_BUDGETS = {
    "max_kl": ("mean_kl", operator.le),
    "min_top1": ("top1_agreement", operator.ge),
    "max_perplexity_ratio": ("perplexity_ratio", operator.le),
}
TASK_BUDGETS = {"max_task_drop": ("task_drop", operator.le)}
BUDGETS = LOGIT_BUDGETS | TASK_BUDGETS


def check_budgets(budgets: Mapping[str, float], verdict: Verdict) -> list[Check]:
    """Holds the measured figures against the limits that the user has set."""
    checks = []
    for option, (figure, within) in BUDGETS.items():
        if option not in budgets:
            continue
        if verdict.level == NO_REFERENCE:
            raise CheckFailed(
                option,
                "transformers can't run this model, so there is nothing to compare with. "
                f"Remove options.eval.{option}.",
            )
        if figure not in verdict.quality:
            raise CheckFailed(option, f"This runtime gives no {figure}. Use max_kl instead.")
        if verdict.tasks and not verdict.tasks.can_show_a_loss:
            raise CheckFailed(
                option,
                "The source itself gets no task right, so any artifact would meet this budget. Correct the rows' "
                f"`expected` and `max_tokens`, or remove options.eval.{option}.",
            )
        detail = f"{figure} is {verdict.quality[figure]:.4g}, and options.eval.{option} is {budgets[option]}."
        if not within(verdict.quality[figure], budgets[option]):
            if verdict.tasks:
                # By their numbers, since this text is also written into the folder of an earlier result.
                rows = listing(str(each["row"]) for each in verdict.tasks.regressions)
                detail += f" {verdict.tasks.in_words()} Rows that only the source gets right: {rows}."
            raise CheckFailed(option, f"{detail} Ask for a type with more bits, or change the budget.")
        checks.append(Check(option, PASSED, detail))
    return checks

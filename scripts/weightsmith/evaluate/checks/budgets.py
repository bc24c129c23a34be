"""The limits that a user can put on what quantisation may cost. The host applies them to a judge's verdict."""

import operator
from collections.abc import Mapping

from weightsmith.records.verdict import NO_REFERENCE, PASSED, Check, CheckFailed, Verdict

BUDGETS = {
    "max_kl": ("mean_kl", operator.le),
    "min_top1": ("top1_agreement", operator.ge),
    "max_perplexity_ratio": ("perplexity_ratio", operator.le),
}


def check_budgets(budgets: Mapping[str, float], verdict: Verdict) -> list[Check]:
    checks = []
    for option, (figure, within) in BUDGETS.items():
        if option not in budgets:
            continue
        if verdict.level == NO_REFERENCE:
            raise CheckFailed(option, f"This model has no reference, so remove options.eval.{option}.")
        if figure not in verdict.quality:
            raise CheckFailed(option, f"This runtime gives no {figure}. Use max_kl instead.")
        detail = f"{figure} is {verdict.quality[figure]:.4g}, and options.eval.{option} is {budgets[option]}."
        if not within(verdict.quality[figure], budgets[option]):
            raise CheckFailed(option, f"{detail} Ask for a type with more bits, or change the budget.")
        checks.append(Check(option, PASSED, detail))
    return checks

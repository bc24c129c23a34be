"""The limits that a user can put on what quantisation may cost."""

import operator

from weightsmith.evaluate.verdict import CheckFailed, Verdict
from weightsmith.jsonfiles import Json

BUDGETS = {
    "max_kl": ("mean_kl", operator.le),
    "min_top1": ("top1_agreement", operator.ge),
    "max_perplexity_ratio": ("perplexity_ratio", operator.le),
}


def check_budgets(options: Json, verdict: Verdict) -> None:
    for option, (figure, within) in BUDGETS.items():
        if option in options:
            if figure not in verdict.quality:
                raise CheckFailed(option, f"This model has no reference, so remove options.eval.{option}.")
            detail = f"{figure} is {verdict.quality[figure]:.4g}, and options.eval.{option} is {options[option]}."
            if not within(verdict.quality[figure], options[option]):
                raise CheckFailed(option, f"{detail} Ask for a type with more bits, or change the budget.")
            verdict.passed(option, detail)

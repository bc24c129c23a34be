"""The part of a job that picks a size for `--fit smallest`, before the step that chooses that size's types."""

from collections.abc import Mapping

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.budgets import LOGIT_BUDGETS, TASK_BUDGETS, budgets_among, check_budgets
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.gguf.names import CURVE_FILE
from weightsmith.quantize.smallest import KL_BUDGET, Curve, Tried, best_size, next_size
from weightsmith.records.orders import SearchOrder
from weightsmith.records.sweep import Trial
from weightsmith.records.verdict import FAILED, Figures

VERDICT_BUDGETS = {"last_measured": LOGIT_BUDGETS, "last_tasks_verdict": TASK_BUDGETS}
SEARCH_ROLES = ("curve", "last_mix", *VERDICT_BUDGETS)
"""The step is given none of these, so its key and its record are those of a size that the user has named."""


def pick_size(order: SearchOrder, inputs: Mapping[str, Manifest]) -> tuple[int, list[Trial]]:
    """Returns the bytes for the job's mix, and all trials so far."""
    sweep = _sweep(order, inputs)
    tried = [Tried(each.fit_bytes, each.quality["mean_kl"], each.missed_budgets) for each in sweep]
    curve = Curve(**read_json(inputs["curve"].path(CURVE_FILE)))
    size = next_size(curve, tried, order.budgets.get(KL_BUDGET), order.trials_left) if order.trials_left else None
    return size or best_size(tried), sweep


def _sweep(order: SearchOrder, inputs: Mapping[str, Manifest]) -> list[Trial]:
    if (last := inputs.get("last_mix")) is None:
        return []
    size = last.steps[-1].params["bytes"]
    if any(each.fit_bytes == size for each in last.sweep):
        return last.sweep
    quality: Figures = {}
    missed = []
    for role in [role for role in VERDICT_BUDGETS if role in inputs]:
        verdict = inputs[role].verdict()
        own = budgets_among(order.budgets, VERDICT_BUDGETS[role])
        missed += [check.name for check in check_budgets(own, verdict) if check.status == FAILED]
        quality |= verdict.quality
    return [*last.sweep, Trial(size, quality, missed)]

"""The file that `--json` names. It holds figures and row numbers, and none of the user's texts but in an error."""

from collections.abc import Sequence
from dataclasses import asdict

from weightsmith.base.jsonfiles import Json, json_text
from weightsmith.records.codec import to_json
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.outcomes import Outcome
from weightsmith.release.choosing.differences import differences

FIGURES = (
    *("size_bytes", "bits_per_weight", "mean_kl", "kl_standard_error", "top1_agreement", "perplexity"),
    *("task_score", "source_task_score", "task_agreement", "task_drop"),
)


def json_results(outcomes: Sequence[Outcome]) -> str:
    """Returns the file's text. Every result has every key, with null for what was not measured."""
    first = next((each.evaluation for each in outcomes if each.evaluation), None)
    return json_text({"results": [_result(each, first) for each in outcomes]})


def _result(outcome: Outcome, first: Evaluation | None) -> Json:
    gate = outcome.evaluation
    tasks = gate.tasks if gate else None
    paired = differences(first, gate) if first and gate and gate is not first else {}
    return {
        "name": outcome.name,
        "passed": gate.passed if gate and not outcome.error else False,
        "error": outcome.error,
        "missed_budgets": [check.name for check in gate.missed_budgets] if gate else [],
        "recommended": bool(outcome.recommended),
        **{key: gate.quality.get(key) if gate else None for key in FIGURES},
        "task_score_interval": tasks.interval if tasks else None,
        "wrong_rows": tasks.wrong_rows if tasks else None,
        "regressions": [each["row"] for each in tasks.regressions] if tasks else None,
        "tokens_per_second": gate.speed.get("tokens_per_second") if gate and gate.speed else None,
        "greedy": to_json(gate.greedy) if gate else None,
        "kl_by_position": to_json(gate.kl_by_position) if gate else [],
        "sweep": to_json(gate.sweep) if gate else [],
        "against_first": {name: asdict(each) | {"is_noise": each.is_noise} for name, each in paired.items()},
        "warnings": gate.warnings if gate else [],
    }

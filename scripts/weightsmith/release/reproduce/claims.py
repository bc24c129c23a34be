"""What a record claims of the gate. Anyone can write a claim, so only a new measurement confirms one."""

import math
from collections.abc import Iterator
from pathlib import Path

from weightsmith.host.files import load_record
from weightsmith.records.evaluation import EVALUATION, SKIPPED, Evaluation
from weightsmith.records.loss import grade_loss, main_figure
from weightsmith.records.provenance import GateClaim
from weightsmith.records.scores import scores_as_figures
from weightsmith.records.steps import GATE_STEP_PREFIX
from weightsmith.release.results.record import Record

# By how much two machines' figures may differ: as a share, and absolutely.
TOLERANCES = {
    "mean_kl": (0.1, 1e-4),
    "kl_standard_error": (0.3, 1e-4),
    "kl_p99": (0.3, 1e-3),
    "top1_agreement": (0.0, 0.05),
    "perplexity": (0.05, 0.0),
    "source_perplexity": (0.01, 0.0),
    "perplexity_ratio": (0.05, 0.0),
    "task_score": (0.0, 0.1),
    "source_task_score": (0.0, 0.05),
    "task_agreement": (0.0, 0.1),
    "task_drop": (0.0, 0.1),
    "mean_cosine": (0.0, 1e-3),
    "least_cosine": (0.0, 1e-2),
    "mean_log_odds_error": (0.5, 0.01),
    "worst_log_odds_error": (1.0, 0.05),
    "order_agreement": (0.0, 0.05),
    "size_bytes": (0.05, 0.0),
    "bits_per_weight": (0.05, 0.0),
}


def claims_anything(claim: GateClaim) -> bool:
    """Returns whether a record says that the gate has run."""
    return claim.passed is not None or claim.level not in (None, SKIPPED) or grade_loss(claim.quality) is not None


def in_words(claim: GateClaim) -> str:
    """Returns a claim as a phrase that completes "The artifact"."""
    words = f"{'passed' if claim.passed else 'did not pass'} the gate ({claim.level})"
    if loss := grade_loss(claim.quality):
        figure, title = main_figure(claim.quality)
        distance = f"a mean {title} of {claim.quality[figure]:.4g}"
        if claim.quantized_source:
            words += f" with {distance} from a source that was quantised already"
        else:
            words += f" with a {loss} loss, {distance}"
    return words


def contradiction(record: Record, folder: Path | None) -> str | None:
    """Returns why the claims can't be true, whatever a measurement would give, or None."""
    if claims_anything(record.gate) and not any(step.step.startswith(GATE_STEP_PREFIX) for step in record.steps):
        return f"the record says that the artifact {in_words(record.gate)}, and it lists no step of the gate"
    if folder:
        stated = load_record(folder / EVALUATION, Evaluation)
        if (
            stated is None
            or (stated.passed, stated.level, stated.quality)
            != (record.gate.passed, record.gate.level, record.gate.quality)
            or not _scores_agree(stated)
        ):
            return f"{EVALUATION} does not say what the record says of it"
    return None


def _scores_agree(stated: Evaluation) -> bool:
    """Returns whether eval.json's scores are those in its figures, which are all that the record claims."""
    return scores_as_figures(stated.tasks, stated.lm_eval).items() <= stated.quality.items()


def is_close(name: str, first: float, second: float) -> bool:
    """Returns whether two values of a figure differ by no more than two machines may."""
    share, amount = TOLERANCES.get(name, (0.0, 0.0))
    return math.isfinite(first - second) and abs(first - second) <= share * abs(first) + amount


def refutations(claimed: GateClaim, measured: GateClaim) -> Iterator[str]:
    """Yields each claim that a measurement here contradicts."""
    if claimed.passed and not measured.passed:
        yield "it does not pass the gate here"
    for name, value in claimed.quality.items():
        if name in measured.quality and not is_close(name, measured.quality[name], value):
            yield f"{name} is {measured.quality[name]:.4g} here, and {value:.4g} in the record"

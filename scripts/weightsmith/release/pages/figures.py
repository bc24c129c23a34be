"""A result's figures, as the summary, the card and the report show them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from weightsmith.base.errors import readable_shares, readable_size
from weightsmith.records.evaluation import IGNORES_TOOLS, SKIPPED, Evaluation
from weightsmith.records.intervals import score_interval
from weightsmith.records.loss import SEVERE, UNKNOWN, distance_in_words
from weightsmith.records.speed import Speed
from weightsmith.records.sweep import Trial
from weightsmith.records.verdict import NO_REFERENCE


@dataclass(frozen=True)
class Column:
    title: str
    show: Callable[[Any], str]


COLUMNS = {
    "size_bytes": Column("size", readable_size),
    "bits_per_weight": Column("bits", "{:.1f}".format),
    "loss": Column("loss", lambda grade: grade.upper() if grade == SEVERE else grade),
    "mean_kl": Column("mean KL", "{:.2g}".format),
    "task_score": Column("tasks right", "{:.0%}".format),
    "task_agreement": Column("agreement", "{:.0%}".format),
    "top1_agreement": Column("top-1", "{:.1%}".format),
    "greedy_tokens": Column("stays for", "{:.0f}".format),
    "perplexity": Column("perplexity", "{:.2f}".format),
    "tokens_per_second": Column("tokens/s", "{:.0f}".format),
}
# The share of a processor's time from which other programs show in a speed.
CROWDED = 0.2
LEVELS = {
    "ran": "It passed the gate in its real runtime.",
    "decoded": "It passed the gate: it was read back and run in transformers, but not in its own runtime.",
    "built": "What it was built from passed the gate. The engine itself was not run.",
    SKIPPED: "The gate was skipped, so nothing about it has been checked.",
    NO_REFERENCE: "It has not passed the gate: transformers has no such model, so its logits have no reference.",
}


def standing(gate: Evaluation) -> str:
    """Returns the gate's level, but tells a result that lacks only a reference from one with no checks at all."""
    return NO_REFERENCE if gate.level == SKIPPED and gate.checks else gate.level


def loss_in_words(gate: Evaluation) -> str:
    """Returns the sentences on a result's loss, which say so if its source was quantised already."""
    if gate.loss is None:
        return "Its loss of quality was not measured."
    if gate.source.lossy:
        extent = UNKNOWN if gate.loss == UNKNOWN else f"{gate.loss} at the least"
        return (
            f"Its loss of quality is {extent}. It has {distance_in_words(gate.quality)}, but that source was quantised "
            "already, and what it had lost comes on top."
        )
    return f"Its loss of quality is {gate.loss}, with {distance_in_words(gate.quality)}."


def speed_conditions(speed: Speed) -> str:
    """Returns when and on what a speed was taken, as a phrase that completes "It was measured"."""
    day = f"on {speed['measured_at'][:10]}, " if "measured_at" in speed else ""
    threads = f" with {speed['threads']} thread{'s' if speed['threads'] > 1 else ''}" if "threads" in speed else ""
    busy = f", while other programs took {speed['busy_share']:.0%} of its time" if was_crowded(speed) else ""
    return f"{day}on {speed['hardware']}{threads}{busy}"


def was_crowded(speed: Speed) -> bool:
    """Returns whether other programs took so much of the processor that the speed is too low."""
    return speed.get("busy_share", 0) >= CROWDED


def remarks_on(gate: Evaluation) -> list[str]:
    """Returns what a reader should know beside the figures, the warnings first."""
    types = [f"Its weights are {readable_shares(gate.tensor_types)}."] if gate.tensor_types else []
    further = [
        gate.greedy and gate.greedy.in_words(),
        long_context_in_words(gate),
        gate.ignores_tools and IGNORES_TOOLS,
    ]
    return [*gate.warnings, *gate.notes, *types, *_spread(gate), *(text for text in further if text)]


def long_context_in_words(gate: Evaluation) -> str:
    """Returns a sentence on the KL by position, or nothing if that was not measured."""
    ranges = "; ".join(f"{each.mean_kl:.2g} up to {each.end:,}" for each in gate.kl_by_position)
    return f"In one long text, its mean KL by position is {ranges}." if ranges else ""


def trial_figures(gate: Evaluation, trial: Trial) -> Evaluation:
    """Returns a size that was tried for a result, in the shape of that result's own figures."""
    score, agreement = (trial.quality.get(key) for key in ("task_score", "task_agreement"))
    tasks = replace(gate.tasks, artifact=score, agreement=agreement, wrong_rows=None) if gate.tasks else None
    return structs.replace(gate, quality=trial.quality, tasks=tasks, speed=None, greedy=None, kl_runs=[], sweep=[])


def scores_in_words(gate: Evaluation) -> list[str]:
    """Returns a line for the tasks, and one for each benchmark."""
    return [each.in_words() for each in (gate.tasks, *gate.lm_eval) if each]


def _spread(gate: Evaluation) -> list[str]:
    if "kl_p99" not in gate.quality:
        return []
    mean, error, tail = (gate.quality[name] for name in ("mean_kl", "kl_standard_error", "kl_p99"))
    kinds = ", ".join(f"{kind} {value:.2g}" for kind, value in gate.kl_by_kind.items())
    by_kind = f" By kind of text: {kinds}." if len(gate.kl_by_kind) > 1 else ""
    return [f"Its mean KL is {mean:.2g} ± {error:.1g}, and 1% of the tokens are above {tail:.2g}.{by_kind}"]


def before_building(gate: Evaluation) -> Evaluation:
    """Returns the figures of an engine that is only handed off, less the speed, which was another runtime's."""
    return structs.replace(gate, speed=None)


def figures(gate: Evaluation) -> dict[str, object]:
    """Returns the value for each column of a table. It is None for what was not measured."""
    measured: dict[str, object] = {**gate.quality, **(gate.speed or {}), "loss": gate.loss}
    measured["greedy_tokens"] = gate.greedy.tokens if gate.greedy else None
    return {key: measured.get(key) for key in COLUMNS}


def shown_figures(gate: Evaluation) -> dict[str, str]:
    """Returns each column's text. A KL from a quantised source has a `+`, since it adds to an unknown loss.

    A score has its 95% interval.
    """
    shown = {key: "" if value is None else COLUMNS[key].show(value) for key, value in figures(gate).items()}
    if gate.source.lossy and shown["mean_kl"]:
        shown["mean_kl"] = f"+{shown['mean_kl']}"
    if gate.greedy:
        shown["greedy_tokens"] += f" of {gate.greedy.source_tokens:.0f}"
    for key, rows in (("task_score", gate.tasks.scored), ("task_agreement", gate.tasks.compared)) if gate.tasks else ():
        if shown[key]:
            low, high = score_interval(gate.quality[key], rows)
            shown[key] += f" ({100 * low:.0f}–{100 * high:.0f})"
    return shown


def columns_of(gates: Iterable[Evaluation]) -> list[str]:
    """Returns the keys of the columns in which any of these has a figure."""
    measured = {key for gate in gates for key, value in figures(gate).items() if value is not None}
    return [key for key in COLUMNS if key in measured]

"""A result's figures, as the summary, the card and the report show them."""

from weightsmith.errors import readable_size
from weightsmith.evaluate.verdict import NO_REFERENCE
from weightsmith.jsonfiles import Json

COLUMNS = {
    "size_bytes": "size",
    "mean_kl": "mean KL",
    "top1_agreement": "top-1",
    "perplexity": "perplexity",
    "tokens_per_second": "tokens/s",
}
LEVELS = {
    "ran": "It passed the gate in its real runtime.",
    "decoded": "It passed the gate: it was read back and run in transformers, but not in its own runtime.",
    "built": "What it was built from passed the gate. The engine itself was not run.",
    "skipped": "The gate was skipped, so nothing about it has been checked.",
    NO_REFERENCE: "It has not passed the gate: transformers has no such model, so its logits have no reference.",
}


def standing(gate: Json) -> str:
    """Takes eval.json. Its level, but a result that lacks only a reference is told from one with no checks at all."""
    return NO_REFERENCE if gate["level"] == "skipped" and gate["checks"] else str(gate["level"])


def figures(gate: Json) -> Json:
    """Takes eval.json. None for what was not measured."""
    measured = gate["quality"] | (gate["speed"] or {})
    return {key: measured.get(key) for key in COLUMNS}


def shown_figures(gate: Json) -> dict[str, str]:
    layouts = (readable_size, "{:.2g}".format, "{:.1%}".format, "{:.2f}".format, "{:.0f}".format)
    pairs = zip(figures(gate).items(), layouts, strict=True)
    return {key: "" if value is None else layout(value) for (key, value), layout in pairs}

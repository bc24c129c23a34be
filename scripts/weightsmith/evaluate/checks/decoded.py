"""The checks on an artifact whose runtime needs a GPU: it is read back, and held against the reference."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.settings import check_ends_at_window, check_settings, with_whole_context
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.model.config import read_spec
from weightsmith.model.frequencies import attention_factor, frequencies
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.notes import Notes
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.slices import unfused
from weightsmith.records.verdict import CheckFailed, Verdict


@dataclass(frozen=True)
class Decoded:
    runtime: str
    config: Json
    """What the runtime takes from the artifact, defaults included, under transformers' keys."""
    tensors: dict[str, Stored]
    """Under Llama's names, with q, k, v, gate and up apart."""


def check_decoded(
    decoded: Decoded, model: Model, expected: Expected, job: Job, verdict: Verdict, *, reach: int
) -> bool:
    """Checks settings and tensors, and returns whether those are exact. `reach` is the artifact's longest text."""
    found = _settings(decoded.config)
    if found["sliding_window"] is None:
        del found["sliding_window"]
        check_ends_at_window(reach, expected.settings["sliding_window"], decoded.runtime, verdict)
        found = with_whole_context(found, expected.settings)
    check_settings(expected.settings, found, verdict)
    canonical = unfused(model.spec, model.tensors)
    if not decoded.config["tie_word_embeddings"]:
        canonical.setdefault(HEAD, canonical[EMBEDDING])
    stored = held_to_codes(decoded.tensors, model.spec, job.inputs, verdict)
    return check_tensors(canonical, stored, verdict, job.threads)


def _settings(config: Json) -> Json:
    """Returns them under the names of the reference's, which come from transformers. These need no PyTorch."""
    try:
        spec = read_spec(config, Notes(), "The artifact's config")
    except UserError as error:
        raise CheckFailed("hyperparameters", f"They contradict each other: {error}") from None
    rope = spec.rope
    return {
        "vocabulary": spec.vocab_size,
        "hidden_size": spec.hidden_size,
        "intermediate_size": spec.intermediate_size,
        "layers": spec.layers,
        "heads": spec.heads,
        "kv_heads": spec.kv_heads,
        "head_dim": spec.head_dim,
        "context": spec.context,
        "epsilon": spec.norm_eps,
        "sliding_window": spec.sliding_window,
        "short_context": rope.scaling[ORIGINAL_CONTEXT] if rope.kind == "longrope" else None,
        "rotary": {
            regime: {"frequencies": frequencies(rope, long=regime == "long"), "scale": attention_factor(rope)}
            for regime in ("short", "long")
        },
    }


def check_same_logits(decoded: Decoded, model: Model, expected: Expected, inputs: Path, verdict: Verdict) -> None:
    """Holds exact weights to the source's logits, which only a setting that no other check knows could move."""
    # Imported here because PyTorch takes seconds to load, and a rounded artifact needs none.
    from weightsmith.evaluate.runtimes.transformers import on_decoded

    runner = on_decoded(decoded.config, {name: each.tensor for name, each in decoded.tensors.items()}, model)
    comparison = Comparison()
    for window in expected.windows:
        comparison.add(window.logits(inputs / "reference"), runner.logits(window, window.rows))
    detail = f"The mean KL from the source is {comparison.mean_kl:.2g}; the limit is {SAME_MODEL_KL:g}."
    verdict.require("logits", comparison.mean_kl <= SAME_MODEL_KL, detail)

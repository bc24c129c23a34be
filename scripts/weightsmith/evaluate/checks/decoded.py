"""The checks on an artifact whose runtime needs a GPU: it is read back, and run in the reference."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import transformers
from huggingface_hub.errors import StrictDataclassError

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.settings import check_ends_at_window, check_settings, with_whole_context
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.slices import fused, unfused
from weightsmith.model.tensors import Tensor
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.running.runner import Runner


@dataclass(frozen=True)
class Decoded:
    runtime: str
    config: Json
    """What the runtime takes from the artifact, defaults included, under transformers' keys."""
    tensors: dict[str, Stored]
    """Under Llama's names, with q, k, v, gate and up apart."""


def check_decoded(
    decoded: Decoded, model: Model, expected: Expected, inputs: Path, verdict: Verdict, *, reach: int
) -> bool:
    """Checks settings and tensors, and returns whether those are exact. `reach` is the artifact's longest text."""
    try:
        config = transformers.AutoConfig.for_model(**decoded.config)
    except StrictDataclassError as error:
        raise CheckFailed("hyperparameters", f"They contradict each other: {error.__cause__}") from None
    found = family_settings(config)
    if found["sliding_window"] is None:
        del found["sliding_window"]
        check_ends_at_window(reach, expected.settings["sliding_window"], decoded.runtime, verdict)
        found = with_whole_context(found, expected.settings)
    check_settings(expected.settings, found, verdict)
    canonical = unfused(model.spec, model.tensors)
    if not decoded.config["tie_word_embeddings"]:
        canonical.setdefault(HEAD, canonical[EMBEDDING])
    return check_tensors(canonical, held_to_codes(decoded.tensors, model.spec, inputs, verdict), verdict)


def on_decoded(config: Json, weights: Mapping[str, Tensor], model: Model) -> Runner:
    """Loads an artifact's settings and decoded weights in transformers."""
    return Runner(transformers.AutoConfig.for_model(**config), {**weights, **fused(model.spec, weights)})


def check_same_logits(runner: Runner, expected: Expected, inputs: Path, verdict: Verdict) -> None:
    """Holds exact weights to the source's logits, which only a setting that no other check knows could move."""
    comparison, windows = Comparison(), [each for each in expected.windows if each.start or not each.number]
    for window, logits in zip(windows, runner.all_logits(windows), strict=True):
        comparison.add(window.logits(inputs / "reference"), logits)
    detail = f"The mean KL from the source is {comparison.mean_kl:.2g}; the limit is {SAME_MODEL_KL:g}."
    verdict.require("logits", comparison.mean_kl <= SAME_MODEL_KL, detail)

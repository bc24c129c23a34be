"""The checks on an artifact whose runtime needs a GPU: it is read back, and run in the reference."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import transformers
from huggingface_hub.errors import StrictDataclassError

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Progress
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.settings import check_ends_at_window, check_settings, with_whole_context
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison, Logits
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.reference.spelling import spelled
from weightsmith.evaluate.reference.streamed import on_tensors
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.slices import fused, unfused
from weightsmith.model.tensors import Tensor
from weightsmith.records.verdict import CheckFailed, Verdict


class Runnable(Protocol):
    module: Any

    def logits(self, window: Window, rows: list[int] | None = None) -> Logits: ...
    def all_logits(self, windows: list[Window]) -> Iterator[Logits]: ...
    def answers(self, questions: list[Question]) -> list[list[int]]: ...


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
    """`reach` is the longest text that the artifact takes. Returns whether its weights are exact."""
    try:
        config = transformers.AutoConfig.for_model(**decoded.config)
    except StrictDataclassError as error:
        raise CheckFailed("hyperparameters", f"They contradict each other: {error.__cause__}") from None
    found = on_tensors(config, {}).settings()
    if found["sliding_window"] is None:
        del found["sliding_window"]
        check_ends_at_window(reach, expected.settings["sliding_window"], decoded.runtime, verdict)
        found = with_whole_context(found, expected.settings)
    check_settings(expected.settings, found, verdict)
    canonical = unfused(model.spec, model.tensors)
    if not decoded.config["tie_word_embeddings"]:
        canonical.setdefault(HEAD, canonical[EMBEDDING])
    return check_tensors(canonical, held_to_codes(decoded.tensors, model.spec.unfused(), inputs, verdict), verdict)


def run_decoded(
    config: Json, weights: Mapping[str, Tensor], model: Model, expected: Expected, inputs: Path, verdict: Verdict
) -> Comparison:
    runnable = on_tensors(transformers.AutoConfig.for_model(**config), {**weights, **fused(model.spec, weights)})
    return run_in_reference(runnable, expected, inputs, verdict)


def run_in_reference(runnable: Runnable, expected: Expected, inputs: Path, verdict: Verdict) -> Comparison:
    comparison, progress = Comparison(), Progress("running in the reference", len(expected.windows))
    for window, logits in zip(expected.windows, runnable.all_logits(expected.windows), strict=True):
        if not np.isfinite(logits).all():
            raise CheckFailed("finite logits", "The artifact's weights give NaN or infinity in the reference.")
        comparison.add(window.logits(inputs / "reference"), logits, window.ids[1:], window.kinds)
        progress.advance()
    verdict.passed("finite logits", f"In the reference, on {comparison.positions} tokens.")
    verdict.quality = comparison.figures()
    verdict.answers = spelled(expected.questions, runnable.answers(expected.questions), inputs / "checkpoint")
    return comparison


def check_same_logits(comparison: Comparison, verdict: Verdict) -> None:
    """For exact weights, where only a setting that no other check knows could move the logits."""
    detail = f"The mean KL from the source is {comparison.mean_kl:.2g}; the limit is {SAME_MODEL_KL:g}."
    verdict.require("logits", comparison.mean_kl <= SAME_MODEL_KL, detail)

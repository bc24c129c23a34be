"""The checks that every kind of source shares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison, Logits
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import has_projector
from weightsmith.model.spec import Spec
from weightsmith.records.verdict import NO_REFERENCE, Verdict
from weightsmith.running.loading import model_class
from weightsmith.running.runner import load_runner, refuse_non_finite


@dataclass(frozen=True)
class Case:
    inputs: Path
    model: AnyModel
    """The canonical checkpoint."""
    expected: Expected
    verdict: Verdict

    @property
    def spec(self) -> Spec:
        """Returns the family's spec, for a GGUF source, which is read only if it has one."""
        assert isinstance(self.model.spec, Spec)
        return self.model.spec

    @cached_property
    def tokenizer(self) -> Any:
        """The checkpoint's tokenizer in transformers."""
        return transformers.PreTrainedTokenizerFast.from_pretrained(self.inputs / "checkpoint")

    def compare_logits(self, source: Callable[[Window], Logits], runtime: str) -> None:
        """Requires the source to give the checkpoint's logits on the start of the built-in text."""
        kind = model_class(self.model.spec.model_type, sees=has_projector(self.model))
        window, comparison = self.expected.windows[0], Comparison()
        found = load_runner(self.inputs / "checkpoint", kind=kind).logits(window)
        refuse_non_finite(found)
        comparison.add(source(window), found)
        detail = (
            f"The mean KL from the source in {runtime} is {comparison.mean_kl:.2g}; the limit is {SAME_MODEL_KL:g}."
        )
        self.verdict.require("logits", comparison.mean_kl <= SAME_MODEL_KL, detail)

    def pass_as_identical(self) -> None:
        """Notes that the source needs no run of its own."""
        detail = "transformers reads the same tensors and settings from the source, so it computes the same."
        self.verdict.passed("logits", detail)

    def confirm_reference(self) -> bool:
        """Returns whether transformers can run the checkpoint. If it cannot, the verdict is lowered and says why."""
        if not self.expected.has_reference:
            self.verdict.level = NO_REFERENCE
            self.verdict.warn(
                "reference",
                f"transformers has no `{self.model.spec.model_type}` model, and the model's own code is never run. "
                "So there is no reference for the logits, and the result does not count as passed.",
            )
        return self.expected.has_reference

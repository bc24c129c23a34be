"""The checks that every kind of source shares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison, Logits
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.spec import Spec
from weightsmith.records.verdict import Verdict

COMPARED_TOKENS = 128


@dataclass(frozen=True)
class Case:
    inputs: Path
    model: AnyModel
    """The canonical checkpoint."""
    expected: Expected
    verdict: Verdict

    @property
    def spec(self) -> Spec:
        """For the kinds of source that hold nothing but the families."""
        assert isinstance(self.model.spec, Spec)
        return self.model.spec

    def compare_logits(self, source: Callable[[Window], Logits], runtime: str) -> None:
        window = self.expected.windows[0]
        comparison = Comparison()
        opening = replace(window, ids=window.ids[:COMPARED_TOKENS])
        comparison.add(source(opening), window.logits(self.inputs / "reference")[:COMPARED_TOKENS])
        detail = (
            f"The mean KL from the source in {runtime} is {comparison.mean_kl:.2g}; the limit is {SAME_MODEL_KL:g}."
        )
        self.verdict.require("logits", comparison.mean_kl <= SAME_MODEL_KL, detail)

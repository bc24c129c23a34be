"""A toy file in its runtime."""

from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.step import run_adapter


class Toy(Adapter):
    title = "Toy"

    def __init__(self, folder: Path) -> None:
        config, weights = transformers.AutoConfig.from_pretrained(folder), load_file(folder / "model.toy")
        self._model = transformers.LlamaForCausalLM.from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32
        )

    def logits(self, window: Window) -> list[Logits]:
        """Returns a text's logits in one part."""
        with torch.inference_mode():
            return [self._model(torch.tensor([window.ids])).logits[0].numpy()]


def run(job: Job) -> None:
    """Measures the file, or has it answer an exam."""
    run_adapter(lambda job, exact: Toy(job.inputs / "artifact"), job)

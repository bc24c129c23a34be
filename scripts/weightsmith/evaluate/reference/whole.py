"""transformers in float32 for a foreign decoder. Only its own loader knows those tensors, so all are in memory."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as TEXT_MODELS
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as VISION_MODELS

from weightsmith.errors import UserError, listing
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answer, without_cache
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.reference.streamed import MOST_WEIGHTS_HELD


def has_reference(model_type: str) -> bool:
    return model_type in TEXT_MODELS or model_type in VISION_MODELS


class WholeModel:
    def __init__(self, folder: Path, model_type: str) -> None:
        self.peak_activation = 0.0
        is_text = model_type in TEXT_MODELS
        loader = transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForImageTextToText
        try:
            self._model, loading = loader.from_pretrained(
                folder,
                dtype=torch.float32,
                # The others leave out what they can't do, such as Gemma's soft cap.
                attn_implementation="eager",
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        # Its validation raises many kinds.
        except Exception as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            raise UserError(f"transformers can't load the model: {cause:.400} Correct config.json.") from None
        faults = {
            "is missing": sorted(loading["missing_keys"]),
            "has another shape than config.json gives it": sorted(name for name, *_ in loading["mismatched_keys"]),
        }
        for fault, names in faults.items():
            if names:
                raise UserError(f"{listing(names, 3)} {fault}. Download the model again, or save it whole.")
        self.unused: list[str] = sorted(loading["unexpected_keys"])
        self.is_small = bool(self._model.num_parameters() <= MOST_WEIGHTS_HELD)
        self.has_gelu = any("gelu" in type(module).__name__.lower() for module in self._model.modules())
        for module in self._model.modules():
            if next(module.parameters(recurse=False), None) is not None:
                module.register_forward_hook(self._note_peak)

    def _note_peak(self, _: Any, inputs: Any, output: Any) -> None:
        for values in (*inputs, output):
            if torch.is_tensor(values) and values.is_floating_point() and values.numel():
                self.peak_activation = max(self.peak_activation, float(values.abs().max()))

    def logits(self, window: Window) -> Logits:
        with torch.no_grad():
            logits: Logits = self._model(input_ids=torch.tensor([window.ids]), use_cache=False).logits[0].numpy()
        return logits

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """With no cache, since each architecture has its own kind."""
        return [greedy_answer(each, without_cache(lambda ids: self.logits(Window(0, ids)))) for each in questions]

"""transformers in float32 for a model outside the families, with its weights in mapped files.

Only its own loader knows how those tensors become parameters. Each goes to a scratch file as soon as it is loaded, so
the kernel keeps in memory only as many as there is room for.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from weightsmith.base.errors import UserError, listing
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.reference.peaks import Peaks
from weightsmith.evaluate.reference.spill import on_disk
from weightsmith.evaluate.reference.streamed import MOST_WEIGHTS_HELD, left_padded
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import has_projector
from weightsmith.model.misnamed import under_other_names

Loaders = Mapping[str, Callable[[], Any]]


def model_class(model: AnyModel) -> Any:
    """None where transformers has no such model."""
    return next(iter(model_classes(model)), None)


def model_classes(model: AnyModel) -> list[Any]:
    text, vision = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    tables = [vision, text] if has_projector(model) else [text, vision]
    if model.embeds and not model.ranks:
        tables = [auto.MODEL_MAPPING_NAMES]
    names = [table[model.spec.model_type] for table in tables if model.spec.model_type in table]
    return [getattr(transformers, name if isinstance(name, str) else name[0]) for name in names]


class _Unread:
    """A tensor that is read only when the loader asks for it."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __getitem__(self, _: Any) -> Any:
        return self._load()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


def load_mapped(kind: Any, folder: Path, weights: Loaders | None = None, **settings: Any) -> tuple[Any, list[str]]:
    """`weights` stand in for the folder's own. Also returns the names of those that the model has no use for."""

    def spill(module: Any, name: str, parameter: Any) -> None:
        # The loader marks what it has read. A tied weight comes by twice.
        if (
            getattr(parameter, "_is_hf_initialized", False)
            and parameter.ndim > 1
            and not hasattr(parameter, "is_mapped")
        ):
            parameter.data, parameter.is_mapped = on_disk(parameter.data), True

    try:
        with (
            torch.nn.modules.module.register_module_parameter_registration_hook(spill),
            # Its threads would read all weights ahead.
            patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),
        ):
            if weights:
                settings["config"] = kind.config_class.from_pretrained(folder)
            model, loading = kind.from_pretrained(
                folder if weights is None else None,
                state_dict={name: _Unread(load) for name, load in weights.items()} if weights else None,
                dtype=torch.float32,
                # The others leave out what they can't do, such as Gemma's soft cap.
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **settings,
            )
    except UserError:
        raise
    # Its validation raises many kinds.
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(f"transformers can't load the model: {cause:.400} Correct config.json.") from None
    # sentence-transformers never runs BERT's pooler, and some trainers leave it out.
    missing = sorted(name for name in loading["missing_keys"] if not name.startswith("pooler."))
    unexpected = sorted(loading["unexpected_keys"])
    if missing and unexpected:
        raise UserError(under_other_names(missing, unexpected))
    if missing:
        raise UserError(f"{listing(missing, 3)} is missing. Download the model again, or save it whole.")
    if misshapen := sorted(name for name, *_ in loading["mismatched_keys"]):
        raise UserError(
            f"{listing(misshapen, 3)} has another shape than config.json gives it. Use the config that the weights "
            "were saved with, or have the tool that saved them export a folder for transformers."
        )
    return model.eval().requires_grad_(False), unexpected


class MappedModel:
    def __init__(self, kind: Any, folder: Path, weights: Loaders | None = None) -> None:
        self.module, self.unexpected = load_mapped(kind, folder, weights)
        self.is_small = bool(self.module.num_parameters() <= MOST_WEIGHTS_HELD)
        self.has_gelu = any("gelu" in type(module).__name__.lower() for module in self.module.get_decoder().modules())
        self.peaks = Peaks(self.module)

    def unused(self, names: Iterable[str]) -> list[str]:
        """Of the stored tensors. The loader passes over some in silence, such as multi-token prediction's."""
        patterns = self.module._keys_to_ignore_on_load_unexpected or ()
        return sorted({*self.unexpected, *(name for name in names if any(re.search(each, name) for each in patterns))})

    def logits(self, window: Window, rows: list[int] | None = None) -> Logits:
        logits: Logits = self.module(input_ids=torch.tensor([window.ids]), use_cache=False).logits[0].numpy()
        return logits[rows or slice(None)]

    def all_logits(self, windows: list[Window]) -> Iterator[Logits]:
        return map(self.logits, windows)

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """In one batch, through `generate`, since each architecture has its own kind of cache."""
        if not questions:
            return []
        ids, mask = left_padded([each.ids for each in questions])
        stops, most = questions[0].stop_ids, max(each.most_tokens for each in questions)
        # The model's own would bring its sampling and its penalties.
        self.module.generation_config = transformers.GenerationConfig(eos_token_id=stops or None, pad_token_id=0)
        lengths: dict[int, int] = {}

        def are_answered(texts: Any, *_: Any, **__: Any) -> Any:
            for number, answer in enumerate(texts[:, ids.shape[1] :].tolist()):
                if questions[number].is_answered_by(answer):
                    lengths.setdefault(number, len(answer))
            return torch.tensor([number in lengths for number in range(len(questions))])

        texts = self.module.generate(
            input_ids=ids, attention_mask=mask, do_sample=False, max_new_tokens=most, stopping_criteria=[are_answered]
        )
        return [
            list(takewhile(lambda id_: id_ not in stops, text[: lengths.get(number)]))
            for number, text in enumerate(texts[:, ids.shape[1] :].tolist())
        ]

    def rotations(self) -> list[list[float]]:
        """The frequencies of each rotary embedding, read from the angles that it gives the second position."""
        found = []

        def note(_: Any, inputs: Any, output: Any) -> None:
            turns = output if torch.is_tensor(output) else torch.complex(*output[:2])
            if turns.is_complex() and turns.ndim == 3:
                found.append(turns[0, 1].angle().unique().tolist())

        hooks = [each.register_forward_hook(note) for each in self._rotaries()]
        self.logits(Window(0, [0, 0]))
        for hook in hooks:
            hook.remove()
        return [list(each) for each in dict.fromkeys(map(tuple, found))]

    def truncate_yarn(self) -> bool:
        """Has YaRN's blend begin and end at whole dimensions, as in llama.cpp. Returns whether it did not."""
        changed = False
        for rotary in self._rotaries():
            settings = getattr(getattr(rotary, "config", None), "rope_parameters", None) or {}
            if settings.get("rope_type") == "yarn" and settings.get("truncate") is False:
                settings["truncate"], changed = True, True
                rotary.inv_freq.copy_(type(rotary)(rotary.config).inv_freq)
        return changed

    def _rotaries(self) -> list[Any]:
        return [each for each in self.module.modules() if type(each).__name__.endswith("RotaryEmbedding")]


class Embedder:
    def __init__(self, kind: Any, folder: Path) -> None:
        self._module = load_mapped(kind, folder)[0]

    def vector(self, ids: list[int], pooling: str) -> Logits:
        states = self._module(input_ids=torch.tensor([ids])).last_hidden_state[0].numpy()
        pooled: Logits = {"mean": states.mean(axis=0), "cls": states[0], "lasttoken": states[-1]}[pooling]
        return pooled

"""transformers in float32, with one module's weights in memory at a time."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answer
from weightsmith.evaluate.reference.expected import Window
from weightsmith.jsonfiles import Json
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.spec import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, Tensor

Loader = Callable[[str], Any]
MOST_WEIGHTS_HELD = 250_000_000


def safetensors_loaders(paths: Iterable[Path]) -> dict[str, Callable[[], Any]]:
    """Reads with the library, so that a fault in our own reader can't hide."""

    def load(path: Path, name: str) -> Any:
        with safe_open(path, "pt") as file:
            return file.get_tensor(name)

    files: dict[Path, Any] = {path: safe_open(path, "pt") for path in paths}
    return {name: partial(load, path, name) for path, file in files.items() for name in file.offset_keys()}


class StreamedModel:
    def __init__(self, config: Any, load: Loader) -> None:
        self.config = config
        self.peak_activation = 0.0
        self._load = load
        with torch.device("meta"):
            self._model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        self._model.model.rotary_emb = self._rotary()
        for prefix, module in self._model.named_modules():
            if names := [name for name, _ in module.named_parameters(recurse=False)]:
                module.register_forward_pre_hook(partial(self._fill, prefix, names))
                module.register_forward_hook(partial(self._empty, names))
            if type(module) is torch.nn.Linear:
                module.forward = partial(_linear, module)

    def _rotary(self) -> Any:
        return type(self._model.model.rotary_emb)(self.config)

    def _fill(self, prefix: str, names: list[str], module: Any, _: Any) -> None:
        for name in names:
            wanted = f"{prefix}.{name}"
            values = self._load(EMBEDDING if wanted == HEAD and self.config.tie_word_embeddings else wanted)
            setattr(module, name, torch.nn.Parameter(torch.as_tensor(values).float(), requires_grad=False))

    def _empty(self, names: list[str], module: Any, inputs: Any, output: Any) -> None:
        for values in (*inputs, output):
            if values.is_floating_point():
                self.peak_activation = max(self.peak_activation, float(values.max()), -float(values.min()))
        for name in names:
            setattr(module, name, torch.nn.Parameter(getattr(module, name).to("meta"), requires_grad=False))

    def logits(self, window: Window) -> Logits:
        ids = torch.tensor([window.ids])
        positions = window.start + torch.arange(len(window.ids))[None]
        with torch.no_grad():
            output = self._model(input_ids=ids, position_ids=positions, use_cache=False)
        logits: Logits = output.logits[0].numpy()
        return logits

    @property
    def is_small(self) -> bool:
        return bool(self._model.num_parameters() <= MOST_WEIGHTS_HELD)

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Each token takes a pass over all weights, so a small model's are held for it."""
        load, peak, threads = self._load, self.peak_activation, torch.get_num_threads()
        if self.is_small:
            self._load = cache(lambda name: torch.as_tensor(load(name)).float())
            # On a busy machine, threads would spend far longer waiting for each other than on such small products.
            torch.set_num_threads(1)
        answers = [greedy_answer(each, partial(self._feed, transformers.DynamicCache())) for each in questions]
        self._load, self.peak_activation = load, peak
        torch.set_num_threads(threads)
        return answers

    def _feed(self, past: Any, ids: list[int], position: int) -> Logits:
        with torch.no_grad():
            output = self._model(input_ids=torch.tensor([ids]), cache=past, use_cache=True, logits_to_keep=1)
        logits: Logits = output.logits[0, -1].numpy()
        return logits

    def settings(self) -> Json:
        config, attention = self.config, self._model.model.layers[0].self_attn
        rope = config.rope_parameters
        original = rope[ORIGINAL_CONTEXT] if rope["rope_type"] == "longrope" else None
        positions = {"short": 0} | ({"long": original} if original else {})
        sliding = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
        window = getattr(config, "sliding_window", None) if sliding else None
        return {
            "vocabulary": config.vocab_size,
            "hidden_size": config.hidden_size,
            "intermediate_size": config.intermediate_size,
            "layers": config.num_hidden_layers,
            "heads": config.num_attention_heads,
            "kv_heads": config.num_key_value_heads,
            "head_dim": attention.head_dim,
            "context": config.max_position_embeddings,
            "epsilon": config.rms_norm_eps,
            "sliding_window": window if window and window < config.max_position_embeddings else None,
            "short_context": original,
            "rotary": {regime: self._rotation_at(position) for regime, position in positions.items()},
        }

    def _rotation_at(self, position: int) -> Json:
        rotary = self._rotary()
        rotary(torch.zeros(1), torch.tensor([[position]]))
        return {"frequencies": rotary.inv_freq.tolist(), "scale": float(rotary.attention_scaling)}


def _linear(module: Any, values: Any) -> Any:
    """For one token, OpenBLAS's matrix product spends most of its time on repacking the weights."""
    if values.numel() != module.in_features:
        return torch.nn.functional.linear(values, module.weight, module.bias)
    product = torch.mv(module.weight, values.reshape(-1)).reshape(*values.shape[:-1], -1)
    return product if module.bias is None else product + module.bias


def on_tensors(config: Any, tensors: Mapping[str, Tensor]) -> StreamedModel:
    return StreamedModel(config, lambda name: _in_float32(tensors[name]))


def _in_float32(tensor: Tensor) -> Array:
    """By blocks, since decoding a whole embedding at once takes several times its size."""
    values = np.empty(tensor.shape, F32)
    for start, stop in tensor.spans():
        values[start:stop] = tensor.read(start, stop)
    return values


def read_config(folder: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(folder)


def load_checkpoint(folder: Path) -> StreamedModel:
    loaders = safetensors_loaders(folder.glob("*.safetensors"))
    return StreamedModel(read_config(folder), lambda name: loaders[name]())

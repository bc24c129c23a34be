"""transformers in float32, with one module's weights in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import BatchFeed, Question, greedy_answers
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.reference.peaks import Peaks
from weightsmith.evaluate.reference.products import FEW_TOKENS, product
from weightsmith.evaluate.reference.spill import on_disk
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.tensors import F32, Array, Tensor

Loader = Callable[[str], Any]
MOST_WEIGHTS_HELD = 250_000_000
WINDOWS_AT_ONCE = 4


def safetensors_loaders(paths: Iterable[Path]) -> dict[str, Callable[[], Any]]:
    """Reads with the library, so that a fault in our own reader can't hide."""

    def load(path: Path, name: str) -> Any:
        with safe_open(path, "pt") as file:
            return file.get_tensor(name)

    files: dict[Path, Any] = {path: safe_open(path, "pt") for path in paths}
    return {name: partial(load, path, name) for path, file in files.items() for name in file.offset_keys()}


class StreamedModel:
    def __init__(self, config: Any, load: Loader, device: str = "cpu") -> None:
        self.config = config
        self._load, self._device = load, device
        with torch.device("meta"):
            self.module = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        self.module.requires_grad_(False)
        self.module.model.rotary_emb = self._rotary().to(device)
        self.peaks = Peaks(self.module)
        for prefix, module in self.module.named_modules():
            names = [name for name, _ in module.named_parameters(recurse=False)]
            if type(module) is torch.nn.Linear:
                module.forward = partial(self._linear, prefix, "bias" in names)
            elif type(module) is torch.nn.Embedding:
                module.forward = partial(self._look_up, prefix)
            elif names:
                module.register_forward_pre_hook(partial(self._fill, prefix, names))

    def _rotary(self) -> Any:
        return type(self.module.model.rotary_emb)(self.config)

    def _stored(self, name: str) -> Any:
        values = self._load(EMBEDDING if name == HEAD and self.config.tie_word_embeddings else name)
        return torch.as_tensor(values).to(self._device)

    def _linear(self, prefix: str, has_bias: bool, values: Any) -> Any:
        result = product(values, self._stored(f"{prefix}.weight"))
        return result + self._stored(f"{prefix}.bias").float() if has_bias else result

    def _look_up(self, prefix: str, ids: Any) -> Any:
        return self._stored(f"{prefix}.weight")[ids].float()

    def _fill(self, prefix: str, names: list[str], module: Any, _: Any) -> None:
        """A norm's weights, which are small enough to stay."""
        for name in names:
            if getattr(module, name).is_meta:
                setattr(module, name, torch.nn.Parameter(self._stored(f"{prefix}.{name}").float().clone(), False))

    def placed(self, values: Any) -> Any:
        return torch.as_tensor(values).to(self._device)

    def _states(self, windows: list[Window]) -> Any:
        """Takes windows of one length and start."""
        ids = self.placed([window.ids for window in windows])
        positions = self.placed(windows[0].start + torch.arange(ids.shape[1]).expand_as(ids))
        return self.module.model(input_ids=ids, position_ids=positions, use_cache=False).last_hidden_state

    def _head(self, states: Any) -> Logits:
        logits: Logits = self.module.lm_head(states).cpu().numpy()
        return logits

    def logits(self, window: Window, rows: list[int] | None = None) -> Logits:
        return self._head(self._states([window])[0, rows or slice(None)])

    def all_logits(self, windows: list[Window]) -> Iterator[Logits]:
        """Windows of one shape share each matrix's time in memory."""
        for _, alike in groupby(windows, lambda window: (len(window.ids), window.start)):
            while together := list(islice(alike, WINDOWS_AT_ONCE)):
                yield from map(self._head, self._states(together))

    @property
    def is_small(self) -> bool:
        return bool(self.module.num_parameters() <= MOST_WEIGHTS_HELD)

    def load_once(self) -> None:
        """For many passes over weights that are slow to decode."""
        load = self._load
        self._load = cache(lambda name: on_disk(torch.as_tensor(load(name))))

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """In one batch. Each token takes a pass over all weights, so a small model's are held for it."""
        load, threads = self._load, torch.get_num_threads()
        if self.is_small:
            self._load = cache(lambda name: torch.as_tensor(load(name)).float())
        if self.is_small and len(questions) < FEW_TOKENS:
            # On a busy machine, threads would spend far longer waiting for each other than on such small products.
            torch.set_num_threads(1)
        answers = greedy_answers(questions, self._feeder(len(questions)))
        self._load = load
        torch.set_num_threads(threads)
        return answers

    def _feeder(self, count: int) -> BatchFeed:
        past, mask = transformers.DynamicCache(), torch.zeros(count, 0, dtype=torch.long)

        def feed(sequences: list[list[int]]) -> Logits:
            nonlocal mask
            ids, present = left_padded([each or [0] for each in sequences])
            mask = torch.cat([mask, present], dim=1)
            positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
            output = self.module.model(**{k: self.placed(v) for k, v in given.items()}, cache=past, use_cache=True)
            return self._head(output.last_hidden_state[:, -1])

        return feed

    def settings(self) -> Json:
        config, attention = self.config, self.module.model.layers[0].self_attn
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


def left_padded(sequences: list[list[int]]) -> tuple[Any, Any]:
    """The ids, and the mask of those that are no padding."""
    width = max(map(len, sequences))
    ids = torch.tensor([[0] * (width - len(each)) + each for each in sequences])
    return ids, torch.tensor([[0] * (width - len(each)) + [1] * len(each) for each in sequences])


def on_tensors(config: Any, tensors: Mapping[str, Tensor], threads: int = 1) -> StreamedModel:
    """`threads` decode each tensor."""
    return StreamedModel(config, lambda name: _in_float32(tensors[name], threads))


def _in_float32(tensor: Tensor, threads: int) -> Array:
    """By blocks, since decoding a whole embedding at once takes several times its size."""
    values = np.empty(tensor.shape, F32)

    def fill(span: tuple[int, int]) -> None:
        values[slice(*span)] = tensor.read(*span)

    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(fill, tensor.spans()))
    return values


def read_config(folder: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(folder)


def load_checkpoint(folder: Path, device: str = "cpu") -> StreamedModel:
    loaders = safetensors_loaders(folder.glob("*.safetensors"))
    return StreamedModel(read_config(folder), lambda name: loaders[name](), device)

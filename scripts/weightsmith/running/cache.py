"""A cache for generating many texts at once that lies in files, so that memory does not grow with the model's depth."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import cache_utils

from weightsmith.running.runner import Runner
from weightsmith.running.weights import ScratchTensor


class _KeysInFiles(cache_utils.DynamicLayer):  # type: ignore[misc]
    """An attention layer's keys and values. It keeps all of them, and leaves a sliding window to the mask."""

    def __init__(self, path: Path, runner: Runner, *, is_sliding: bool) -> None:
        super().__init__()
        self._path, self._runner, self._length, self.is_sliding = path, runner, 0, is_sliding

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self._length += keys.shape[-2]
        return self._extended(".keys", keys), self._extended(".values", values)

    def get_seq_length(self) -> int:
        return self._length

    def _extended(self, suffix: str, new: Any) -> Any:
        # With the tokens outermost they are appended. A write within a mapped file would send all of it to the disk.
        path, tokens = self._path.with_suffix(suffix), new.movedim(-2, 0).contiguous().cpu()
        with path.open("ab") as file:
            file.write(tokens.numpy().data)
        shape = (self._length, *tokens.shape[1:])
        held = torch.from_file(str(path), shared=True, size=math.prod(shape), dtype=tokens.dtype).view(shape)
        return self._runner.placed(held).movedim(0, -2)


class _StatesInFiles:
    """A recurrent layer's states, which are in the cache only while the layer runs."""

    def __init__(self, states: dict[int, Any], runner: Runner) -> None:
        self._states, self._runner = states, runner
        self._files: dict[int, ScratchTensor] = {}

    def bring(self, *_: Any) -> None:
        for number, file in self._files.items():
            self._states[number] = self._runner.placed(file.mapped())

    def put_away(self, *_: Any) -> None:
        for number, state in self._states.items():
            if state is None:
                continue
            if number not in self._files:
                self._files[number] = ScratchTensor(state)
            # On the CPU the layer has changed the file itself.
            elif state.untyped_storage().filename is None:
                self._files[number].mapped().copy_(state.cpu())
            self._states[number] = None


@contextmanager
def cache_in_files(runner: Runner) -> Iterator[Any]:
    """Yields an empty cache for the model, whose layers may have attention, a recurrent state, or both.

    It is None for the few models that make a cache of their own kind, in memory.
    """
    if not runner.module._supports_default_dynamic_cache():
        yield None
        return
    cache = cache_utils.DynamicCache(config=runner.module.config)
    with TemporaryDirectory() as folder, ExitStack() as hooks:
        for number, (held, layer) in enumerate(zip(cache.layers, runner.layers, strict=False)):
            if type(held) in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
                cache.layers[number] = _KeysInFiles(Path(folder) / str(number), runner, is_sliding=held.is_sliding)
            elif isinstance(held, cache_utils.LinearAttentionLayer):
                states = _StatesInFiles(held.recurrent_states, runner)
                hooks.enter_context(layer.register_forward_pre_hook(states.bring))
                hooks.enter_context(layer.register_forward_hook(states.put_away))
        yield cache

"""transformers' decoder in float32, run by its parts, so that many texts share each layer's time in memory."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from weightsmith.model.names import EMBEDDING
from weightsmith.model.native import read_checkpoint
from weightsmith.model.tensors import F32, Array, widened


def workers(threads: int) -> ThreadPoolExecutor:
    """Each works alone on pieces of a fixed size, so that their number changes no sum."""
    torch.set_num_threads(1)
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))


class Layerwise:
    def __init__(self, checkpoint: Path, device: str = "cpu") -> None:
        self.model, self.device = read_checkpoint(checkpoint), device
        config = transformers.AutoConfig.from_pretrained(checkpoint)
        with torch.device("meta"):
            self._decoder = transformers.AutoModel.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
        self._rotary = type(self._decoder.rotary_emb)(config)
        self._buffers: dict[str, Array] = {}

    def longest_text(self, wanted: int) -> int:
        """In which every token sees all before it, so that no mask is needed."""
        spec = self.model.spec
        return min(wanted, spec.context, spec.sliding_window or wanted)

    def placed(self, values: Array) -> Any:
        return torch.from_numpy(values).to(self.device)

    def embed(self, ids: Array) -> Any:
        rows = [self.model.tensors[EMBEDDING].read(id_, id_ + 1) for id_ in ids.ravel().tolist()]
        return self.placed(widened(np.concatenate(rows)).reshape(*ids.shape, -1))

    def rotation(self, start: int, stop: int) -> Any:
        return tuple(each.to(self.device) for each in self._rotary(torch.zeros(1), torch.arange(start, stop)[None]))

    @contextmanager
    def held(self, name: str, pool: Executor) -> Iterator[Any]:
        """A module, such as `layers.0` or `norm`, with its weights. The next one's take the same memory."""
        module = self._decoder.get_submodule(name)

        def load(key: str) -> Any:
            tensor = self.model.tensors[f"model.{name}.{key}"]
            if key not in self._buffers:
                self._buffers[key] = np.empty(tensor.shape, F32)
            for start, stop in tensor.spans():
                self._buffers[key][start:stop] = widened(tensor.read(start, stop))
            return self.placed(self._buffers[key])

        keys = list(module.state_dict())
        module.load_state_dict(dict(zip(keys, pool.map(load, keys), strict=True)), assign=True)
        yield module
        # On a GPU they are copies, which would add up to the whole model.
        module.to("meta")

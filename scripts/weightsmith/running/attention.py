"""Shares attention's heads among workers, forwards and backwards. PyTorch itself has one thread during calibration."""

from concurrent.futures import Executor
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# Where each has the keys among its arguments.
KERNELS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default: 1,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default: 2,
}


class SharedAttention(TorchDispatchMode):  # type: ignore[misc]
    """A context in which each head of keys and values is one worker's task, with the queries that read it."""

    def __init__(self, pool: Executor) -> None:
        super().__init__()
        self._pool = pool

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function not in KERNELS:
            return function(*arguments, **keywords or {})
        heads = arguments[KERNELS[function]].shape[1]

        def attend(head: int) -> Any:
            with torch.no_grad():
                own, own_keywords = tree_map_only(
                    torch.Tensor, lambda tensor: _of_head(tensor, head, heads), (arguments, keywords or {})
                )
                return function(*own, **own_keywords)

        return tuple(torch.cat(parts, dim=1) for parts in zip(*self._pool.map(attend, range(heads)), strict=True))


def _of_head(tensor: Any, head: int, heads: int) -> Any:
    """Tensors are [texts, heads, tokens, …], but for a mask that all heads share."""
    if tensor.ndim < 3 or tensor.shape[1] == 1:
        return tensor
    return tensor.chunk(heads, dim=1)[head]

"""Shares attention among workers, or spares it. PyTorch itself has one thread during calibration."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from weightsmith.running.tiles import even_tiles

TEXTS_FOR_A_WORKER = 32
FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
# Where each has the keys among its arguments.
KERNELS = {FORWARD: 1, torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default: 2}

Attending = Callable[[Callable[[], Any]], Any]
"""Returns the tensors of the CPU's attention kernel. Is given a function that computes them."""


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


class _OtherKernel(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, attending: Attending) -> None:
        super().__init__()
        self._attending = attending

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        compute = partial(function, *arguments, **keywords or {})
        return self._attending(compute) if function is FORWARD else compute()


def attention_taken_over(attending: Attending) -> AbstractContextManager[None]:
    """Returns a context that leaves the CPU's attention kernel to another function. Gradients flow as usual."""
    usual = ALL_ATTENTION_FUNCTIONS["sdpa"]

    def attend(*arguments: Any, **settings: Any) -> Any:
        # Only here, since such a mode slows every operation down.
        with _OtherKernel(attending):
            return usual(*arguments, **settings)

    return _attending_with(attend)


def sharing_texts(pool: Executor) -> AbstractContextManager[None]:
    """Returns a context for generating many texts at once on a CPU, in which a few of them are one worker's task."""
    usual = ALL_ATTENTION_FUNCTIONS["sdpa"]

    def attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **settings: Any) -> Any:
        count, heads, tokens, width = query.shape
        if tokens > 1 or attention_mask is not None or settings.get("position_bias") is not None:
            return usual(module, query, key, value, attention_mask, **settings)
        # The heads that read the same keys count as the tokens of one head, so that those are read once.
        grouped, scale = query.reshape(count, key.shape[1], -1, width), settings.get("scaling")
        parts = pool.map(
            lambda texts: scaled_dot_product_attention(grouped[texts], key[texts], value[texts], scale=scale),
            even_tiles(count, TEXTS_FOR_A_WORKER),
        )
        return torch.cat(list(parts)).reshape(count, 1, heads, -1), None

    return _attending_with(attend)


@contextmanager
def _attending_with(attend: Callable[..., Any]) -> Iterator[None]:
    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]

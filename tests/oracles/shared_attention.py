"""Attention whose heads are shared among workers, beside PyTorch's own."""

from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch.nn import functional

from weightsmith.running.attention import SharedAttention
from weightsmith.running.workers import Workers

TOKENS = 70
CASES = {
    "causal": (4, {"is_causal": True}),
    "grouped": (2, {"is_causal": True, "enable_gqa": True}),
    "one head of keys": (1, {"is_causal": True, "enable_gqa": True}),
    "one mask": (4, {"attn_mask": torch.ones(1, 1, TOKENS, TOKENS, dtype=torch.bool).tril().triu(-9)}),
    "a bias for each head": (2, {"attn_mask": torch.randn(1, 4, TOKENS, TOKENS), "enable_gqa": True, "scale": 0.3}),
}


def with_gradients(context, key_heads, settings):
    torch.manual_seed(0)
    given = [torch.randn(1, TOKENS, heads, 16, requires_grad=True) for heads in (4, key_heads, key_heads)]
    with context:
        outputs = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in given), **settings)
        outputs.backward(torch.randn(outputs.shape))
    return [outputs.detach(), *(each.grad for each in given)]


def answer():
    found = {}
    for name, case in CASES.items():
        with Workers(2) as pool, patch.object(pool, "map", wraps=pool.map) as sharing:
            pairs = zip(with_gradients(SharedAttention(pool), *case), with_gradients(nullcontext(), *case), strict=True)
            error = max(float((ours - theirs).abs().max()) for ours, theirs in pairs)
            tasks = sum(len(call.args[1]) for call in sharing.call_args_list)
            found[name] = {"error": error, "tasks a head": tasks / case[0]}
    return found

"""Multiplies as generation does, beside PyTorch's float64."""

from concurrent.futures import ThreadPoolExecutor

import torch

from weightsmith.running.onednn import multiply_into
from weightsmith.running.products import Products

ROWS, WIDTH = 800, 256


def answer(threads):
    random = torch.Generator().manual_seed(0)
    weights, errors = torch.randn(ROWS, WIDTH, generator=random), {}
    with ThreadPoolExecutor(threads) as pool:
        for kind in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            for tokens in (0, 1, 8, 130):
                inputs = torch.randn(tokens, WIDTH, generator=random)
                layouts = {"rows": weights.to(kind), "columns": weights.to(kind).T.contiguous().T}
                layouts["every second"] = weights.to(kind).repeat_interleave(2, dim=1)[:, ::2]
                for layout, rows in layouts.items():
                    for own in (None, pool):
                        found = Products("cpu", own, uses_onednn=True).multiply(inputs, rows)
                        error = (found - inputs.double() @ rows.double().T).square().sum() / max(found.numel(), 1)
                        errors[f"{kind} {tokens} {layout} {bool(own)}"] = float(error / WIDTH) ** 0.5
    return {
        "errors": errors,
        "has_kernel": multiply_into(torch.empty(8, ROWS), torch.ones(8, WIDTH), weights.bfloat16().T),
    }

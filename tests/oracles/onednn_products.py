"""Multiplies as generation and the reference do, beside PyTorch's float64."""

import torch

from weightsmith.running.onednn import multiply_into
from weightsmith.running.products import Products
from weightsmith.running.workers import Workers

ROWS, WIDTH = 800, 256
# Tokens, rows and width. oneDNN would share long sums among threads that have too few rows.
SHAPES = [(1, 640, 4096), (129, 1, 4096), (129, 64, 21000), (197, 320, 960), (1024, 100, 4096)]


def answer(threads):
    random = torch.Generator().manual_seed(0)
    weights, errors = torch.randn(ROWS, WIDTH, generator=random), {}
    with Workers(threads) as pool:
        for kind in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            for tokens in (0, 1, 8, 130):
                inputs = torch.randn(tokens, WIDTH, generator=random)
                layouts = {"rows": weights.to(kind), "columns": weights.to(kind).T.contiguous().T}
                layouts["every second"] = weights.to(kind).repeat_interleave(2, dim=1)[:, ::2]
                for layout, rows in layouts.items():
                    for own in (None, pool):
                        found = Products("cpu", own, always_in_onednn=True).multiply(inputs, rows)
                        error = (found - inputs.double() @ rows.double().T).square().sum() / max(found.numel(), 1)
                        errors[f"{kind} {tokens} {layout} {bool(own)}"] = float(error / WIDTH) ** 0.5
    return {
        "errors": errors,
        "moved_by_threads": [shape for shape in SHAPES if is_moved_by_threads(*shape)],
        "has_kernel": multiply_into(torch.empty(8, ROWS), torch.ones(8, WIDTH), weights.bfloat16().T),
    }


def is_moved_by_threads(tokens, count, width):
    """Tells whether any product that gives stored logits has other bits on another number of threads."""
    random = torch.Generator().manual_seed(0)
    inputs, weights = torch.randn(tokens, width, generator=random), torch.randn(count, width, generator=random)
    for given in (inputs, inputs.T.contiguous().T):
        for rows in (weights, weights.half(), weights.bfloat16(), weights.bfloat16().T.contiguous().T):
            found = []
            for threads in (1, 2, 16):
                torch.set_num_threads(threads)
                found.append(Products("cpu").multiply(given, rows))
            if not all(torch.equal(each, found[0]) for each in found):
                return True
    return False

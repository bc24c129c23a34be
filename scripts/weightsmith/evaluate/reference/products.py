"""A linear layer's product in float32, from weights of any float type."""

from typing import Any

import torch

# For fewer tokens, widening a whole matrix takes longer than the product.
FEW_TOKENS = 8
# They stay in the processor's cache between being widened and being used.
VALUES_A_BLOCK = 1 << 17


def product(values: Any, weight: Any) -> Any:
    tokens = values.reshape(-1, values.shape[-1])
    if len(tokens) >= FEW_TOKENS or not weight.is_cpu:
        return torch.nn.functional.linear(values, weight.float())
    blocks = (block.float() for block in weight.split(max(VALUES_A_BLOCK // weight.shape[1], 1)))
    # OpenBLAS's matrix product would spend most of its time on repacking the weights.
    parts = [torch.stack([torch.mv(block, token) for token in tokens]) for block in blocks]
    return torch.cat(parts, dim=1).reshape(*values.shape[:-1], -1)

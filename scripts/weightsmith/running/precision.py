"""The type in which calibration multiplies. Rounding to few bits errs far more than bfloat16 does."""

from typing import Any

import torch


def rough_type(device: str) -> Any:
    """Returns bfloat16 on a processor with instructions for it, where it is twice as fast. Elsewhere it is slower."""
    is_fast = device == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_fast else torch.float32

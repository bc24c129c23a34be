"""The largest activations of a model, which tell whether float16 can hold them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Peaks:
    activation: float = 0.0
    matmul_input: float = 0.0

    def _note(self, module: Any, inputs: Any, output: Any) -> None:
        given = max(map(_largest, inputs), default=0.0)
        self.activation = max(self.activation, given, _largest(output))
        if isinstance(module, torch.nn.Linear):
            self.matmul_input = max(self.matmul_input, given)


@contextmanager
def watching_peaks(model: Any) -> Iterator[Peaks]:
    """Yields the peaks so far, in the inputs and outputs of all modules that have weights."""
    peaks = Peaks()
    with ExitStack() as hooks:
        for module in model.modules():
            if next(module.parameters(recurse=False), None) is not None:
                hooks.enter_context(module.register_forward_hook(peaks._note))
        yield peaks


def _largest(values: Any) -> float:
    if not torch.is_tensor(values) or not values.is_floating_point() or not values.numel():
        return 0.0
    # `aminmax` takes longer than these two.
    return max(float(values.detach().amax()), -float(values.detach().amin()))

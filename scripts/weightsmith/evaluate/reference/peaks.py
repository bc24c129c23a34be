"""The largest activations of a model, which tell whether float16 can hold them."""

from typing import Any

import torch


class Peaks:
    def __init__(self, model: Any) -> None:
        self.activation = 0.0
        self.matmul_input = 0.0
        for module in model.modules():
            if next(module.parameters(recurse=False), None) is not None:
                module.register_forward_hook(self._note)

    def _note(self, module: Any, inputs: Any, output: Any) -> None:
        given = max(map(_largest, inputs), default=0.0)
        self.activation = max(self.activation, given, _largest(output))
        if isinstance(module, torch.nn.Linear):
            self.matmul_input = max(self.matmul_input, given)


def _largest(values: Any) -> float:
    if not torch.is_tensor(values) or not values.is_floating_point() or not values.numel():
        return 0.0
    least, most = values.detach().aminmax()
    return max(float(most), -float(least))

"""How much an error in each weight moves the model's predictions: the diagonal of its Fisher information.

Small, independent errors give a KL of half the sum of their squares times that diagonal. It would be as large as the
model, so only its sums along rows and along columns are kept.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightsmith.base.errors import UserError
from weightsmith.base.step import Progress
from weightsmith.model.tensors import F32, Array
from weightsmith.running.origins import Matrix
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner

SEED = 0


@dataclass(frozen=True)
class Sensitivity:
    """Of one matrix, for each token. Both have the same sum, and a first dimension more for a stack of experts."""

    rows: Array
    """One for each output of its product, or for each token of an embedding."""
    columns: Array


def measure_sensitivities(runner: Runner, windows: Sequence[list[int]], pool: Executor) -> dict[str, Sensitivity]:
    """Returns them by the matrices' names in the checkpoint. An expert that got no token has zeros."""
    sums, random = _Sums(), torch.Generator().manual_seed(SEED)
    progress = Progress("measuring how much each tensor matters", len(windows))
    with runner.sharing_products(pool), runner.giving_gradients(sums.add):
        for ids in windows:
            logits = runner.forward(ids).logits[0]
            # With tokens drawn from the model itself, the squared gradients estimate the KL's curvature.
            gradients = logits.detach().softmax(dim=-1)
            draws = runner.placed(torch.rand(len(ids), 1, generator=random))
            drawn = torch.searchsorted(gradients.cumsum(dim=-1), draws).clamp(max=gradients.shape[1] - 1)
            gradients[runner.placed(np.arange(len(ids))), drawn[:, 0]] -= 1
            logits.backward(gradients)
            del logits, gradients
            progress.advance()
    return sums.by_name(sum(map(len, windows)))


class _Sums:
    """By a matrix's name, its number in a stack, and where the part that transformers multiplies by starts in it."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[int | None, dict[int, list[Array]]]] = {}

    def add(self, weight: Weight, inputs: Any, gradients: Any) -> None:
        outputs = gradients.square()
        if not inputs.is_floating_point():
            rows = outputs.new_zeros(len(weight)).index_add(0, inputs, outputs.sum(dim=1))
            self._add(weight.matrices[0], rows, outputs.sum(dim=0))
            return
        squares = inputs.detach().square()
        rows = squares.sum(dim=1) @ outputs
        if weight.stack is not None and weight.matrices[0].name not in self._sums:
            for matrix in (matrix for expert in weight.stack.experts for matrix in expert.matrices):
                self._add(matrix, torch.zeros_like(rows[matrix.outputs]), torch.zeros_like(squares[0]))
        for matrix in weight.matrices:
            self._add(matrix, rows[matrix.outputs], outputs[:, matrix.outputs].sum(dim=1) @ squares)

    def _add(self, matrix: Matrix, *sums: Any) -> None:
        parts = self._sums.setdefault(matrix.name, {}).setdefault(matrix.expert, {})
        before = parts.get(matrix.offset, [0, 0])
        parts[matrix.offset] = [old + new.cpu().double().numpy() for old, new in zip(before, sums, strict=True)]

    def by_name(self, tokens: int) -> dict[str, Sensitivity]:
        found = {}
        for name, experts in sorted(self._sums.items()):
            rows = np.array([np.concatenate([parts[at][0] for at in sorted(parts)]) for parts in experts.values()])
            columns = np.array([sum(part[1] for part in parts.values()) for parts in experts.values()])
            if not np.isfinite(rows.sum() + columns.sum()):
                raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")
            which = 0 if None in experts else slice(None)
            found[name] = Sensitivity((rows[which] / tokens).astype(F32), (columns[which] / tokens).astype(F32))
        return found

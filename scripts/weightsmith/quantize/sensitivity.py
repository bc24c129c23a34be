"""How much an error in each weight moves the model's predictions: the diagonal of its Fisher information.

Small, independent errors give a KL of half the sum of their squares times that diagonal. It would be as large as the
model, so only its sums along rows and along columns are kept.
"""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from weightsmith.evaluate.reference.products import product
from weightsmith.evaluate.reference.streamed import Loader, StreamedModel
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensors import Array

TILE_ROWS = 192


@dataclass(frozen=True)
class Sensitivity:
    """Of one matrix, for each token. Both have the same sum."""

    rows: Array
    columns: Array


def _tiled(pool: Executor, values: Any, weight: Any) -> Any:
    """values @ weight.T in tiles of a fixed size, since BLAS would sum in another order with more threads."""
    tiles = weight.split(TILE_ROWS if weight.is_cpu else len(weight))
    return torch.cat(list(pool.map(partial(product, values.detach()), tiles)), dim=-1)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """Loads its weights again on the way back, where autograd would hold those of the whole model."""

    @staticmethod
    def forward(context: Any, values: Any, load: Any, note: Any, pool: Executor) -> Any:
        context.save_for_backward(values)
        context.load, context.note, context.pool = load, note, pool
        return _tiled(pool, values, load())

    @staticmethod
    def backward(context: Any, gradients: Any) -> Any:
        context.note(context.saved_tensors[0][0], gradients[0])
        return _tiled(context.pool, gradients, context.load().T), None, None, None


class SensitivityMeter(StreamedModel):
    def __init__(self, config: Any, load: Loader, pool: Executor, device: str = "cpu") -> None:
        super().__init__(config, load, device)
        self._pool = pool
        self._sums: dict[str, list[Any]] = {}
        self._tokens, self._random = 0, torch.Generator().manual_seed(0)
        # A larger model's activations are computed again, so that memory holds those of one layer.
        for layer in () if self.is_small else self.module.model.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def add(self, ids: list[int]) -> None:
        logits = self.module(input_ids=self.placed([ids]), use_cache=False).logits
        # With tokens drawn from the model itself, the squared gradients estimate the KL's curvature.
        gradients = logits.detach()[0].softmax(dim=-1)
        draws = self.placed(torch.rand(len(ids), 1, generator=self._random))
        drawn = torch.searchsorted(gradients.cumsum(dim=-1), draws).clamp(max=gradients.shape[1] - 1)
        gradients[torch.arange(len(ids)), drawn[:, 0]] -= 1
        logits.backward(gradients[None])
        self._tokens += len(ids)

    def results(self) -> dict[str, Sensitivity]:
        return {
            name: Sensitivity(*((each / self._tokens).float().cpu().numpy() for each in sums))
            for name, sums in self._sums.items()
        }

    def _linear(self, prefix: str, has_bias: bool, values: Any) -> Any:
        name = f"{prefix}.weight"
        result = _Product.apply(values, partial(self._stored, name), partial(self._note_product, name), self._pool)
        return result + self._stored(f"{prefix}.bias").float() if has_bias else result

    def _look_up(self, prefix: str, ids: Any) -> Any:
        states = super()._look_up(prefix, ids).requires_grad_()
        states.register_hook(partial(self._note_look_up, ids[0]))
        return states

    def _note_product(self, name: str, values: Any, gradients: Any) -> None:
        inputs, outputs = values.square(), gradients.square()
        name = EMBEDDING if name == HEAD and self.config.tie_word_embeddings else name
        self._add(name, inputs.sum(dim=1) @ outputs, outputs.sum(dim=1) @ inputs)

    def _note_look_up(self, ids: Any, gradients: Any) -> None:
        squares = gradients[0].square()
        rows = squares.new_zeros(self.config.vocab_size).index_add(0, ids, squares.sum(dim=1))
        self._add(EMBEDDING, rows, squares.sum(dim=0))

    def _add(self, name: str, *sums: Any) -> None:
        before = self._sums.get(name, [0, 0])
        self._sums[name] = [old + new.detach().double() for old, new in zip(before, sums, strict=True)]

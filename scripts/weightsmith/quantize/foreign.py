"""Calibration for a model outside the families, which transformers runs whole from mapped files, on the CPU."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from weightsmith.base.errors import UserError
from weightsmith.base.step import Progress
from weightsmith.evaluate.reference.mapped import load_mapped, model_class
from weightsmith.evaluate.reference.spill import on_disk
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.projections import EXPERT, projections_by_input, siblings, with_experts_apart
from weightsmith.model.tensors import Array, widened
from weightsmith.quantize.layerwise import workers
from weightsmith.quantize.sampling import TEXT_TOKENS, Sampler, drawn, sample_texts

# Their caches are in memory, and a recurrent layer's is large from the first token.
TEXTS_AT_ONCE = 32
TILE_ROWS = 192


class _InTiles(TorchFunctionMode):  # type: ignore[misc]
    """Shares linear layers among the workers in tiles of a fixed size. BLAS's own threads would change the sums."""

    def __init__(self, pool: Executor) -> None:
        super().__init__()
        self._pool = pool

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return (self._linear if function is linear else function)(*arguments, **keywords or {})

    def _linear(self, values: Any, weight: Any, bias: Any = None) -> Any:
        result = torch.cat(list(self._pool.map(partial(linear, values), weight.split(TILE_ROWS))), dim=-1)
        return result if bias is None else result + bias


def _load(model: AnyModel, checkpoint: Path) -> Any:
    if (kind := model_class(model)) is None:
        raise UserError(
            f"transformers has no `{model.spec.model_type}` model, so it can't be calibrated. "
            "Leave out --calibrate, and for a GGUF name a text in options.gguf.imatrix."
        )
    # Only these experts show their inputs, as those of linear layers.
    return load_mapped(kind, checkpoint, experts_implementation="eager")[0]


def write_foreign_texts(
    model: AnyModel, checkpoint: Path, openings: Iterator[list[int]], tokens: int, threads: int
) -> list[list[int]]:
    def start_round(count: int) -> Sampler:
        cache = None

        def sample(ids: Array, position: int, draws: Array) -> Array:
            nonlocal cache
            output = module(input_ids=torch.tensor(ids)[:, None], cache=cache, use_cache=True)
            cache = output.cache
            return drawn(output.logits[:, -1], draws)

        return sample

    length = min(TEXT_TOKENS, model.spec.context or TEXT_TOKENS)
    with workers(threads) as pool:
        module = _load(model, checkpoint)
        with _InTiles(pool):
            return sample_texts(start_round, TEXTS_AT_ONCE, length, openings, tokens, model.stop_ids)


class _Moments(_InTiles):
    """Sums the moments of each projection's input. It knows a matrix by its first row, since the loader renames it."""

    def __init__(self, model: AnyModel, pool: Executor) -> None:
        super().__init__(pool)
        tensors = with_experts_apart(model)
        self._inputs: dict[bytes, set[str]] = {}
        for input_, names in projections_by_input(tensors).items():
            for name in (name for name in names if name == siblings(name, tensors)[0]):
                self._inputs.setdefault(widened(tensors[name].read(0, 1)).tobytes(), set()).add(input_)
        self.sums: dict[str, Any] = {}
        self.tokens: Counter[str] = Counter()

    def _linear(self, values: Any, weight: Any, bias: Any = None) -> Any:
        for input_ in self._inputs.get(weight[0].numpy().tobytes(), ()):
            self._add(input_, values.reshape(-1, values.shape[-1]))
        return super()._linear(values, weight, bias)

    def _add(self, input_: str, rows: Any) -> None:
        if input_ not in self.sums:
            self.sums[input_] = on_disk(torch.zeros(rows.shape[1], rows.shape[1]))

        def add_tile(start: int) -> None:
            """Of the upper triangle, which is all that is saved."""
            tile = slice(start, start + TILE_ROWS)
            self.sums[input_][tile, start:] += rows[:, tile].T @ rows[:, start:]

        list(self._pool.map(add_tile, range(0, rows.shape[1], TILE_ROWS)))
        self.tokens[input_] += len(rows)


def foreign_moments(
    model: AnyModel, checkpoint: Path, windows: Sequence[Array], pool: Executor
) -> Iterator[tuple[str, Any]]:
    """By input. An expert that got no token has none."""
    decoder, progress = _load(model, checkpoint).base_model, Progress("measuring the activations", len(windows))
    with _Moments(model, pool) as moments:
        for window in windows:
            decoder(input_ids=torch.from_numpy(window), use_cache=False)
            progress.advance()
    for input_, sums in moments.sums.items():
        # From few tokens, the correlations are mostly chance.
        trust = moments.tokens[input_] / (moments.tokens[input_] + len(sums)) if EXPERT.search(input_) else 1
        yield input_, sums * trust + torch.diag(sums.diagonal()) * (1 - trust)

"""Takes the calibration text through the source and through the rounded model side by side, matrix by matrix.

Each matrix is rounded on the inputs that it gets from the matrices rounded before it, towards what the source's gives.
Where it adds to the residual stream, it aims at the source's residual stream, and so mends what is wrong there too.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch.nn import functional

from weightsmith.model.tensors import Array
from weightsmith.quantize.correction import Correction
from weightsmith.quantize.gptq import Gptq
from weightsmith.quantize.hessians import mirror, outer_sums, require_finite
from weightsmith.quantize.sensitivity import Sensitivities
from weightsmith.running.dataflow import trace_dataflow
from weightsmith.running.lockstep import Lockstep, Text, expert_number, next_weight
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner

# Added to each token's weight, as a share of their mean, since one draw's gradient may be small by chance.
LEAST_TOKEN_WEIGHT = 0.2


@dataclass
class Inputs:
    """What the text gives the matrices that read one input. Each list has an entry for each window."""

    values: list[Any]
    weights: list[Any]
    """How much each token counts."""
    pool: Executor
    factor_type: Any
    in_source: list[Any] = field(default_factory=list)
    """The same tokens' inputs in the source, or what its product should give. Empty where nothing is corrected."""
    has_outputs: bool = False
    is_of_one_expert: bool = False
    _last: tuple[object, Gptq] | None = None

    def gptq(self, columns: Array, group: int, *, keeps_runs: bool) -> Gptq:
        """Returns the rounding for these inputs. The next matrix that is laid out alike gets the same."""
        layout = (columns.tobytes(), group, keeps_runs)
        if self._last is None or self._last[0] != layout:
            self._last = None
            self._last = layout, Gptq(self._sums[0], columns, group, self.pool, keeps_runs=keeps_runs)
        return self._last[1]

    @cached_property
    def correction(self) -> Correction | None:
        """Returns what makes up for the error in these inputs, if the source has the same tokens here."""
        if not self.in_source:
            return None
        return Correction(*self._sums, self.pool, has_outputs=self.has_outputs)

    @cached_property
    def _sums(self) -> tuple[Any, Any]:
        """The Hessian, and the sum that pairs these inputs with the source's."""
        hessian, cross = outer_sums(self.values, self.weights, self.pool, self.in_source, self.factor_type)
        mirror(hessian, self.pool)
        require_finite(diagonal := hessian.diagonal().clone())
        if self.is_of_one_expert:
            # It may have got so few tokens that their correlations are mostly chance.
            tokens = sum(map(len, self.values))
            hessian.mul_(tokens / (tokens + len(hessian))).diagonal().copy_(diagonal)
        return hessian, cross


@dataclass(frozen=True)
class Stop:
    """A matrix whose turn it is."""

    weight: Weight
    is_transposed: bool
    inputs: Inputs

    @property
    def rows(self) -> Any:
        """Returns the source's matrix as [outputs, inputs], in its stored type."""
        return self.weight.rows(self.is_transposed)


Changed = Callable[[Weight, Any], Any]
"""Is given a weight and its float32 rows, and returns the rows that the rounded model has."""


class Streams:
    """The texts in both models. `source` may be empty, and `rounded` are then the only ones."""

    def __init__(self, runner: Runner, windows: Sequence[list[int]], sensitivities: Sensitivities, pool: Executor):
        self._runner, self._sensitivities, self._pool = runner, sensitivities, pool
        self._lengths, self._dataflow = list(map(len, windows)), trace_dataflow(runner, windows[0])
        self._factor_type = runner.products.factor_type
        self._new_inputs = partial(Inputs, pool=pool, factor_type=self._factor_type)
        self.lockstep = Lockstep(runner, pool)
        self.source: list[Text] = []
        self.rounded: list[Text] = []
        self._shared: tuple[list[str], Inputs] | None = None
        self._first_stack: Weight | None = None

    def stops(self, changed: Changed) -> Iterator[Stop]:
        """Yields each matrix that a token reaches, the head last. Afterwards it asks for that matrix as `changed`."""
        while (weight := next_weight([*self.source, *self.rounded])) is not None:
            source, rounded = (_waiting_at(weight, texts) for texts in (self.source, self.rounded))
            is_transposed = _product_of((source or rounded)[0]).is_transposed
            if weight is self._runner.head:
                yield Stop(weight, is_transposed, self._inputs(weight, source, rounded, {}))
                return
            rows = weight.rows(is_transposed)[...].to(self._runner.products.device).float()
            early = self._early_outputs(weight, rows, source)
            if self._opens_experts(weight, rows):
                inputs = self._experts_inputs()
                yield from (Stop(expert, is_transposed, inputs) for expert in _stack_of(weight).experts)
                del inputs
            elif rounded and (weight.stack is None or weight.stack is not self._first_stack):
                yield Stop(weight, is_transposed, self._inputs(weight, source, rounded, early))
            if self._shared and self._shared[0][-1] == weight.origin.parameter:
                self._shared = None
            self._go_on(source, weight, rows, early)
            if rounded:
                self._go_on(rounded, weight, changed(weight, rows), {})

    def _early_outputs(self, weight: Weight, rows: Any, source: list[Text]) -> dict[int, Any]:
        """Returns the source's outputs where they serve the correction better than its inputs, or for less."""
        name = weight.origin.parameter
        is_narrowing = rows.shape[0] < rows.shape[1] and len(self._dataflow.readers.get(name, ())) == 1
        if name not in self._dataflow.residual_factors and not is_narrowing:
            return {}
        outputs = self._pool.map(partial(_outputs, rows=rows.to(self._factor_type)), source)
        return {text.number: own for text, own in zip(source, outputs, strict=True)}

    def _go_on(self, texts: list[Text], weight: Weight, rows: Any, known: dict[int, Any]) -> None:
        factor, rows = self._dataflow.residual_factors.get(weight.origin.parameter), rows.to(self._factor_type)

        def outputs_of(text: Text) -> Any:
            outputs = known.pop(text.number) if known else _outputs(text, rows)
            if factor:
                text.residual = text.residual + factor * outputs
            return outputs

        self.lockstep.go_on(texts, outputs_of)

    def _inputs(self, weight: Weight, source: list[Text], rounded: list[Text], outputs: dict[int, Any]) -> Inputs:
        name, values = weight.origin.parameter, [_product_of(text).inputs for text in rounded]
        if expert_number(weight) is not None or list(map(len, values)) != self._lengths:
            # The two models route their tokens differently, so there are no pairs to correct by.
            return self._new_inputs(values, _alike(values), is_of_one_expert=True)
        readers = self._dataflow.readers.get(name, [name])
        if self._shared and self._shared[0] is readers and not outputs:
            return self._shared[1]
        in_source = list(outputs.values()) or [_product_of(text).inputs for text in source]
        if outputs and (factor := self._dataflow.residual_factors.get(name)):
            in_source = list(self._pool.map(partial(_with_residual_error, factor), in_source, source, rounded))
        weights = self._token_weights(readers) or _alike(values)
        inputs = self._new_inputs(values, weights, in_source=in_source, has_outputs=bool(outputs))
        self._shared = None if outputs else (readers, inputs)
        return inputs

    def _token_weights(self, readers: list[str]) -> list[Any]:
        """Returns how much each token counts: by its gradient. None for a matrix that several layers use."""
        found = (self._sensitivities.of_tokens(name) for name in readers)
        squares = [each for each in found if each is not None and len(each) == sum(self._lengths)]
        if not squares or not (sizes := torch.stack(squares).sum(dim=0).sqrt()).any():
            return []
        return list(self._runner.placed(sizes / sizes.mean() + LEAST_TOKEN_WEIGHT).split(self._lengths))

    def _opens_experts(self, weight: Weight, rows: Any) -> bool:
        """Returns whether this is the first matrix that any of a layer's stacked experts is seen to use."""
        if weight.stack is None:
            return False
        if self._first_stack is not None and _owner(self._first_stack) == _owner(weight):
            return False
        given = [text.experts_inputs for text in (*self.source, *self.rounded)]
        if any(each is None or each.shape[1] != rows.shape[1] for each in given):
            return False
        self._first_stack = weight.stack
        return True

    def _experts_inputs(self) -> Inputs:
        """All experts' first matrices read the same kind of input, and each alone would get too few of its tokens."""
        values = [text.experts_inputs for text in self.rounded]
        return self._new_inputs(values, _alike(values), in_source=[text.experts_inputs for text in self.source])


def _waiting_at(weight: Weight, texts: list[Text]) -> list[Text]:
    return [text for text in texts if text.product and text.product.weight is weight]


def _product_of(text: Text) -> Any:
    assert text.product
    return text.product


def _outputs(text: Text, rows: Any) -> Any:
    return functional.linear(_product_of(text).inputs.to(rows.dtype), rows).float()


def _with_residual_error(factor: float, outputs: Any, exact: Text, rounded: Text) -> Any:
    return outputs + (exact.residual - rounded.residual) / factor


def _stack_of(expert: Weight) -> Weight:
    assert expert.stack is not None
    return expert.stack


def _owner(weight: Weight) -> str:
    return weight.origin.parameter.rpartition(".")[0]


def _alike(values: list[Any]) -> list[Any]:
    return [each.new_ones(len(each)) for each in values]

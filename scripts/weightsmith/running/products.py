"""Weights that are read only while they are used, and their matrix products.

A `Weight` stands in a model where a parameter would. PyTorch hands it every operation that it takes part in, so it
works however a model uses it: through a linear layer, a Conv1D, one expert of a stack, or directly as Mamba does.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from weightsmith.running.onednn import is_alike_on_any_threads, multiply_into
from weightsmith.running.origins import Matrix, Origin
from weightsmith.running.tiles import even_tiles, for_each, tiles
from weightsmith.running.workers import Workers

# For fewer tokens, widening a whole matrix takes longer than the product.
FEW_TOKENS = 8
# Up to this many, a product is up to a third faster with the weights as the left operand.
SOME_TOKENS = 128
# How much of a matrix is widened at once: for few tokens what stays in the processor's cache, and most on a GPU.
VALUES_FOR_FEW_TOKENS, VALUES_ON_CPU, VALUES_ON_GPU = 1 << 17, 1 << 22, 1 << 26
ROWS_FOR_A_WORKER = 384

Multiplier = Callable[["Weight", Any, bool], Any]
"""Returns a product. Is given the weight, the inputs as [tokens, inputs], and whether the weight is transposed."""
GradientHook = Callable[["Weight", Any, Any], None]
"""Is given a weight, its inputs or the ids that were looked up in it, and the gradients of its outputs."""


class _OfThread(threading.local):
    """What differs between texts whose gradients are computed side by side."""

    on_gradient: GradientHook | None = None
    multiplier: Multiplier | None = None


@dataclass
class Products:
    """How all of one model's weights are used at the moment."""

    device: str
    pool: Workers | None = None
    """Shares each product among these workers."""
    factor_type: Any = torch.float32
    """What both factors are converted to. A product is as exact as that type, and is returned in float32."""
    always_in_onednn: bool = False
    """Also where the order of its sums depends on PyTorch's threads. For few tokens it is several times as fast."""
    multiplier: Multiplier | None = None
    of_thread: _OfThread = field(default_factory=_OfThread)

    @contextmanager
    def taken_over(self, multiplier: Multiplier, *, in_this_thread: bool = False) -> Iterator[None]:
        """Leaves each product to another function."""
        holder = self.of_thread if in_this_thread else self
        before, holder.multiplier = holder.multiplier, multiplier
        try:
            yield
        finally:
            holder.multiplier = before

    def multiply(self, inputs: Any, rows: Any) -> Any:
        """Returns inputs @ rows.T, and widens only a tile of `rows` at a time."""
        (count, width), is_on_cpu = rows.shape, self.device == "cpu"
        is_few = is_on_cpu and self.factor_type == torch.float32 and 0 < len(inputs) < FEW_TOKENS
        pool = self.pool if is_on_cpu else None
        values = VALUES_FOR_FEW_TOKENS if is_few else VALUES_ON_CPU if is_on_cpu else VALUES_ON_GPU
        outputs, inputs = inputs.new_empty(len(inputs), count), inputs.to(self.factor_type)
        if self._suits_onednn(inputs, rows) and self._multiply_in_onednn(outputs, inputs, rows):
            return outputs
        all_tiles = even_tiles(count, ROWS_FOR_A_WORKER) if pool else tiles(count, max(values // width, 1))
        columns = inputs.T.contiguous() if is_on_cpu and FEW_TOKENS <= len(inputs) <= SOME_TOKENS else None

        def multiply_tile(places: slice) -> None:
            tile = rows[places].to(self.device).to(self.factor_type)
            if is_few:
                # OpenBLAS's matrix product would spend most of its time on repacking the weights.
                outputs[:, places] = torch.stack([torch.mv(tile, token) for token in inputs])
            elif columns is not None:
                outputs[:, places] = (tile @ columns).T
            elif tile.dtype == outputs.dtype:
                torch.mm(inputs, tile.T, out=outputs[:, places])
            else:
                outputs[:, places] = inputs @ tile.T

        for_each(multiply_tile, all_tiles, pool if len(all_tiles) > 1 else None)
        return outputs

    def _suits_onednn(self, inputs: Any, rows: Any) -> bool:
        """A long text's product is faster there too, since 16-bit weights are widened as they are packed."""
        if not torch.is_tensor(rows):
            return False
        is_long = len(inputs) > SOME_TOKENS and self.factor_type == torch.float32 and not self.pool
        return self.always_in_onednn or (is_long and is_alike_on_any_threads(inputs, rows.T))

    def _multiply_in_onednn(self, outputs: Any, inputs: Any, rows: Any) -> bool:
        """Takes the weights in their stored type. Returns False if oneDNN has no kernel for that."""
        size = ROWS_FOR_A_WORKER
        if self.pool and is_alike_on_any_threads(inputs, rows.T):
            # Then the tiles' size moves no sum either, and one for each worker costs the least.
            size = max(size, -(-len(rows) // (self.pool.helpers + 1)))
        all_tiles = even_tiles(len(rows), size) if self.pool else [slice(None)]
        done = (self.pool.map if self.pool else map)(
            lambda places: multiply_into(outputs[:, places], inputs, rows[places].T), all_tiles
        )
        return all(done)


class Weight(torch.Tensor):  # type: ignore[misc]
    """A float32 parameter of two or more dimensions that holds no values."""

    # As `torch.nn.Parameter` marks a subclass of tensors.
    _is_param = True

    def __new__(cls, shape: Any, origin: Origin, products: Products, *_: Any) -> Any:
        """Makes a tensor that has a shape, a type and a device, and no storage."""
        device = torch.empty(0).to(products.device).device
        return cls._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=device)

    def __init__(
        self, shape: Any, origin: Origin, products: Products, stack: "Weight | None" = None, expert: int | None = None
    ) -> None:
        self.origin, self.products, self.stack, self.expert = origin, products, stack, expert
        self.is_held = False
        self._held: Any = None

    @cached_property
    def matrices(self) -> list[Matrix]:
        """Returns what it is in the checkpoint."""
        return self.origin.matrices(self.expert)

    @cached_property
    def experts(self) -> list["Weight"]:
        """Returns the matrices in a stack, one for each expert."""
        return [Weight(self.shape[1:], self.origin, self.products, self, number) for number in range(len(self))]

    @property
    def T(self) -> Any:
        """Returns its transpose, by which Falcon's layers multiply."""
        return _Transposed(self.shape[::-1], self.origin, self.products, self) if self.ndim == 2 else self.widened().T

    def hold(self, is_held: bool) -> None:
        """Has the values stay on the device once they are read, or lets them go."""
        self.is_held, self._held = is_held, None
        for expert in vars(self).get("experts", ()):
            expert._held = None

    def stored(self) -> Any:
        """Returns the values in their stored type, to be indexed by rows."""
        if (self if self.stack is None else self.stack).is_held and self._held is None:
            self._held = self.origin.load(self.expert)[...].to(self.products.device)
        return self.origin.load(self.expert) if self._held is None else self._held

    def rows(self, is_transposed: bool) -> Any:
        """Returns the stored values as [outputs, inputs] of a product."""
        return self.stored()[...].T if is_transposed else self.stored()

    def widened(self) -> Any:
        """Returns all values as an ordinary float32 tensor."""
        return self.stored()[...].to(self.products.device).to(torch.float32, copy=True)

    def times(self, inputs: Any, *, is_transposed: bool, bias: Any = None) -> Any:
        """Returns its product with inputs of any shape. A transposed matrix is [inputs, outputs]."""
        tokens = inputs.reshape(-1, inputs.shape[-1])
        multiplier = self.products.of_thread.multiplier or self.products.multiplier or product
        outputs = multiplier(self, tokens, is_transposed)
        outputs = outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])
        return outputs if bias is None else outputs + bias

    def look_up(self, ids: Any) -> Any:
        """Returns the rows of these ids, and reads no others."""
        stored = self.stored()
        rows = stored[ids if stored is self._held else ids.cpu()].to(self.products.device).float()
        if (note := self.products.of_thread.on_gradient) and torch.is_grad_enabled():
            rows.requires_grad_().register_hook(lambda found: note(self, ids.flatten(), found.flatten(0, -2)))
            # Autograd lets no model change the first tensor in place.
            return rows.clone()
        return rows

    def __deepcopy__(self, _: Any) -> Any:
        return torch.nn.Parameter(self.widened(), requires_grad=False)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        match getattr(function, "__name__", ""), (*arguments, *(keywords or {}).values()):
            case "linear", (inputs, Weight(ndim=2) as weight, *bias):
                return weight.times(inputs, is_transposed=False, bias=next(iter(bias), None))
            case "addmm", (bias, inputs, Weight(ndim=2) as weight):
                return weight.times(inputs, is_transposed=True, bias=bias)
            case "matmul" | "__matmul__" | "mm", (inputs, Weight(ndim=2) as weight):
                return weight.times(inputs, is_transposed=True)
            case "matmul" | "__matmul__" | "mm", (Weight(ndim=2) as weight, inputs) if inputs.ndim > 1:
                return weight.times(inputs.mT, is_transposed=False).mT
            case "bmm", (inputs, Weight() as weight):
                pairs = zip(weight.experts, inputs, strict=True)
                return torch.stack([expert.times(own, is_transposed=True) for expert, own in pairs])
            case "embedding", (ids, Weight() as weight, *_):
                return weight.look_up(ids)
            case "__getitem__", (Weight(ndim=3) as weight, index) if _is_one_number(index):
                return weight.experts[int(index)]
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **keywords or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        """Any other operation on the values gets all of them."""
        arguments, keywords = tree_map_only(Weight, Weight.widened, (arguments, keywords or {}))
        return function(*arguments, **keywords)


class _Transposed(Weight):
    """A matrix's transpose, whose products count as the matrix's own."""

    def __init__(self, shape: Any, origin: Origin, products: Products, matrix: Weight) -> None:
        super().__init__(shape, origin, products)
        self._matrix = matrix

    def stored(self) -> Any:
        return self._matrix.stored()[...].T

    def times(self, inputs: Any, *, is_transposed: bool, bias: Any = None) -> Any:
        return self._matrix.times(inputs, is_transposed=not is_transposed, bias=bias)


def _is_one_number(index: Any) -> bool:
    return isinstance(index, int) or (torch.is_tensor(index) and index.ndim == 0)


def product(weight: Weight, inputs: Any, is_transposed: bool, known: Any = None) -> Any:
    """Returns a product through which gradients flow. It is not computed again if its outputs are `known`."""
    if known is None and not inputs.requires_grad:
        return _multiply(inputs, weight, is_transposed)
    return _Product.apply(weight, inputs, is_transposed, known)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """Reads its weights again on the way back, where autograd would hold them."""

    @staticmethod
    def forward(context: Any, weight: Weight, inputs: Any, is_transposed: bool, known: Any) -> Any:
        context.save_for_backward(inputs)
        context.weight, context.is_transposed = weight, is_transposed
        # A GPU runs the way back in a thread of its own.
        context.on_gradient = weight.products.of_thread.on_gradient
        return _multiply(inputs, weight, is_transposed) if known is None else known.to(torch.float32, copy=True)

    @staticmethod
    def backward(context: Any, gradients: Any) -> Any:
        of_inputs = _multiply(gradients, context.weight, not context.is_transposed)
        # Last, so that what the hook leaves to the workers fills the time until the next product.
        context.on_gradient(context.weight, context.saved_tensors[0], gradients)
        return None, of_inputs, None, None


def _multiply(inputs: Any, weight: Weight, is_transposed: bool) -> Any:
    return weight.products.multiply(inputs.detach(), weight.rows(is_transposed))

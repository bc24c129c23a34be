"""Lets gradients flow back through a model whose activations would not fit into memory.

Each layer's input and the outputs of its products and its attention are kept in a scratch file. The rest of the layer
is run again on the way back.
"""

import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from weightsmith.base.disk import require_space
from weightsmith.running.attention import Attending, attention_taken_over
from weightsmith.running.products import GradientHook, Multiplier, Weight, product
from weightsmith.running.runner import Runner
from weightsmith.running.weights import bytes_of


@dataclass(frozen=True)
class _Kept:
    offset: int
    shape: Any
    dtype: Any


class _Tape:
    """One text's tensors. The next text overwrites them, since a new file's pages cost four times the copying."""

    def __init__(self, file: IO[bytes], runner: Runner) -> None:
        self._file, self._runner = file, runner
        self._used = self._size = 0

    def rewind(self) -> None:
        self._used = 0

    def keep(self, values: Any) -> _Kept:
        kept = _Kept(self._used, values.shape, values.dtype)
        self._used += values.nbytes
        if self._used > self._size:
            require_space(Path(tempfile.gettempdir()), self._used - self._size)
            self._size = self._used
        self._file.seek(kept.offset)
        self._file.write(bytes_of(values.detach().cpu().contiguous()))
        return kept

    def recall(self, kept: _Kept) -> Any:
        values = torch.empty(kept.shape, dtype=kept.dtype)
        self._file.seek(kept.offset)
        self._file.readinto(bytes_of(values))  # type: ignore[attr-defined]
        return self._runner.placed(values)


@contextmanager
def _new_tape(runner: Runner) -> Iterator[_Tape]:
    with tempfile.TemporaryFile() as file:
        yield _Tape(file, runner)


@contextmanager
def giving_gradients(runner: Runner) -> Iterator[Callable[[Sequence[int], GradientHook], Any]]:
    """Yields a function for a text's logits, whose gradients flow back and are shown to a hook at each matrix.

    Several threads may each run a text. Its gradients must have flowed back before that thread's next text.
    """
    products, tapes = runner.products, dict[int, _Tape]()
    # By the thread, while it is in a layer.
    attendings: dict[int, Attending] = {}

    def attend(compute: Callable[[], Any]) -> Any:
        own = attendings.get(threading.get_ident())
        return own(compute) if own else compute()

    @contextmanager
    def leaving_to(multiplier: Multiplier, attending: Attending) -> Iterator[None]:
        attendings[threading.get_ident()] = attending
        try:
            with products.taken_over(multiplier, in_this_thread=True):
                yield
        finally:
            del attendings[threading.get_ident()]

    def run_again_later(layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        tape, kept = tapes[threading.get_ident()], deque[_Kept]()

        def keep(*operands: Any) -> Any:
            outputs = product(*operands)
            kept.append(tape.keep(outputs.to(products.factor_type)))
            return outputs

        def recall(weight: Weight, inputs: Any, is_transposed: bool) -> Any:
            return product(weight, inputs, is_transposed, tape.recall(kept.popleft()))

        def keep_attention(compute: Callable[[], Any]) -> Any:
            outputs, log_sums = compute()
            kept.extend([tape.keep(outputs), tape.keep(log_sums)])
            return outputs, log_sums

        def recall_attention(_: Any) -> Any:
            return tape.recall(kept.popleft()), tape.recall(kept.popleft())

        with saved_tensors_hooks(tape.keep, tape.recall):
            return checkpoint(
                partial(type(layer).forward, layer, **keywords),
                *arguments,
                use_reentrant=False,
                context_fn=lambda: (leaving_to(keep, keep_attention), leaving_to(recall, recall_attention)),
            )

    def logits(ids: Sequence[int], hook: GradientHook) -> Any:
        if (thread := threading.get_ident()) not in tapes:
            tapes[thread] = undo.enter_context(_new_tape(runner))
        tapes[thread].rewind()
        products.of_thread.on_gradient = hook
        try:
            return runner.forward(ids).logits[0]
        finally:
            products.of_thread.on_gradient = None

    with ExitStack() as undo:
        undo.enter_context(attention_taken_over(attend))
        for layer in runner.layers:
            layer.forward = partial(run_again_later, layer)
            undo.callback(delattr, layer, "forward")
        yield logits

"""Takes many texts through a model one layer at a time, so that they share each layer's time in memory.

What lies between the layers differs by architecture: masks, rotations, shared KV, inputs for each layer. So each text
runs the model's own `forward` in a thread of its own, which stops wherever it calls a layer or the head. The walk
makes that call for it, and lets it go on. The threads only keep their places: no two of them run at once.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import torch

from weightsmith.running.products import Weight

if TYPE_CHECKING:
    from weightsmith.running.runner import Runner

# Their matrices' inputs are in memory together.
TEXTS_A_ROUND = 8

Inputs = list[tuple[Weight, Any]]
Hook = Callable[[Inputs], None]
"""Is given the weight and the inputs of each product in a round of texts, in an order that no thread can change.

Matrices that read the same values are given the same tensor.
"""


@dataclass(frozen=True)
class _Call:
    module: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def make(self) -> Any:
        return type(self.module).forward(self.module, *self.arguments, **self.keywords)


class _Abandoned(BaseException):
    """Ends a text's thread, when the walk ends before it."""


class _Text:
    """One run of `forward`, which waits at `call`, or has ended with `output`."""

    def __init__(self, forward: Callable[[], Any], working: threading.local) -> None:
        self.call: _Call | None = None
        self.output: Any = None
        self._inputs: Inputs = []
        self._copies: dict[Any, tuple[Any, Any]] = {}
        self._working = working
        self._to_thread: SimpleQueue[Any] = SimpleQueue()
        self._from_thread: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(forward, torch.get_num_threads()), daemon=True)
        self._thread.start()
        self._wait()

    def _run(self, forward: Callable[[], Any], threads: int) -> None:
        self._working.text = self
        torch.set_num_threads(threads)
        try:
            self._from_thread.put(forward())
        except BaseException as error:
            self._from_thread.put(error)

    def _wait(self) -> None:
        self.call, reached = None, self._from_thread.get()
        if isinstance(reached, BaseException):
            raise reached
        if isinstance(reached, _Call):
            self.call = reached
        else:
            self.output = reached

    def stop_at(self, call: _Call) -> Any:
        """In the text's thread, waits for the call's result."""
        self._from_thread.put(call)
        if (result := self._to_thread.get()) is _Abandoned:
            raise _Abandoned
        return result

    def compute(self) -> Any:
        assert self.call
        self._working.text = self
        return self.call.make()

    def go_on(self, result: Any) -> None:
        self._to_thread.put(result)
        self._wait()

    def abandon(self) -> None:
        self._to_thread.put(_Abandoned)
        self._thread.join()

    def note(self, weight: Weight, inputs: Any) -> None:
        # A copy, since the model may change them in place. The original is kept so that its address is not used again.
        identity = (inputs.data_ptr(), inputs.shape, inputs.stride(), inputs._version)
        if identity not in self._copies:
            self._copies[identity] = inputs, inputs.clone()
        self._inputs.append((weight, self._copies[identity][1]))

    def take_inputs(self) -> Inputs:
        inputs, self._inputs, self._copies = self._inputs, [], {}
        return inputs


class Walk:
    """A context, in which `advance` moves all texts through the next layer while `layer` is not None.

    Weights are read when their layer runs, so one that is replaced before then takes effect. To resume at a layer,
    advance to it without a hook. With a pool, each worker takes whole texts.
    """

    def __init__(
        self,
        runner: "Runner",
        forwards: Sequence[Callable[[], Any]],
        pool: Executor | None = None,
        hook: Hook | None = None,
    ) -> None:
        self._runner, self._forwards, self._pool, self.hook = runner, forwards, pool, hook
        self._head = runner.module.get_output_embeddings()
        self._texts: list[_Text] = []
        self._working = threading.local()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for module in (*self._runner.layers, *([] if self._head is None else [self._head])):
                module.forward = partial(self._stop_at, module)
                stack.callback(delattr, module, "forward")
            self._runner.products.on_input = self._note
            stack.callback(setattr, self._runner.products, "on_input", None)
            for forward in self._forwards:
                self._texts.append(_Text(forward, self._working))
                stack.callback(self._texts[-1].abandon)
                self._report(self._texts[-1:])
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @property
    def layer(self) -> Any:
        """Returns the module that runs next, or None after the last layer."""
        call = self._texts[0].call
        return None if call is None or call.module is self._head else call.module

    def advance(self) -> None:
        """Runs the next layer on all texts, and shows its matrices' inputs to the hook."""
        with self._runner.holding(self.layer):
            for first in range(0, len(self._texts), TEXTS_A_ROUND):
                texts = self._texts[first : first + TEXTS_A_ROUND]
                results = list((self._pool.map if self._pool else map)(_Text.compute, texts))
                for text, result in zip(texts, results, strict=True):
                    text.go_on(result)
                self._report(texts)

    def show_head(self) -> None:
        """After the last layer, shows the head's inputs to the hook, and spares its product."""
        for text in self._texts:
            if text.call:
                text.note(self._head.weight, text.call.arguments[0].flatten(0, -2))
                self._report([text])

    def outputs(self) -> Iterator[Any]:
        """Runs all that is left, and yields what `forward` returns for each text."""
        while self.layer is not None:
            self.advance()
        for text in self._texts:
            while text.call:
                text.go_on(text.compute())
            output, text.output = text.output, None
            yield output

    def _stop_at(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self._working.text.stop_at(_Call(module, arguments, keywords))

    def _note(self, weight: Weight, inputs: Any) -> None:
        if self.hook:
            self._working.text.note(weight, inputs)

    def _report(self, texts: Sequence[_Text]) -> None:
        if self.hook:
            self.hook([each for text in texts for each in text.take_inputs()])

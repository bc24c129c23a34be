"""Takes many texts through a model together, and stops them all at each matrix product.

The caller sees all inputs of a matrix before any text is multiplied by it, and then says what the product is. So a
matrix can be rounded on the inputs that it gets from the matrices already rounded, in any architecture.
"""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from weightsmith.running.paused import Paused, ask
from weightsmith.running.products import Weight, product
from weightsmith.running.runner import Runner

EXPERT_NUMBER = re.compile(r"\bexperts\.(\d+)\.")
PROBE_TOKENS = 4


@dataclass(frozen=True)
class Product:
    weight: Weight
    inputs: Any
    """[tokens, inputs]."""
    is_transposed: bool
    """The weight is [inputs, outputs]."""


class Text:
    """One text's way through the model."""

    def __init__(self, number: int, layers_to_skip: int = 0, last_output: Any = None) -> None:
        self.number, self.layers_to_skip = number, layers_to_skip
        self.layers_done = 0
        self.last_output = last_output
        """What the last finished layer returned."""
        self.residual: Any = None
        """The input of the layer that it is in, as [tokens, width]."""
        self.experts_inputs: Any = None
        """While it is among a layer's experts: what all of them are given, as [tokens, width]."""
        self.run: Paused

    @property
    def product(self) -> Product | None:
        """Returns the product that it waits at, or None at its end."""
        waiting: Product | None = self.run.question
        return waiting


class Lockstep:
    """A context in which texts are started, and then taken from one product to the next."""

    def __init__(self, runner: Runner, pool: Executor) -> None:
        self._runner, self._pool = runner, pool
        self._running, self._undo = threading.local(), ExitStack()

    def __enter__(self) -> "Lockstep":
        self._undo.enter_context(self._runner.products.taken_over(lambda *operands: ask(Product(*operands))))
        for layer in self._runner.layers:
            layer.forward = partial(self._through_layer, layer)
            self._undo.callback(delattr, layer, "forward")
            for module in layer.modules():
                if any(isinstance(each, Weight) and each.ndim == 3 for each in module.parameters(recurse=False)):
                    self._undo.enter_context(module.register_forward_pre_hook(self._note_experts_inputs))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def start(self, text: Text, ids: Sequence[int]) -> Text:
        """Runs a text up to its first product. It looks its tokens up in the weights that the runner has now."""

        def forward() -> None:
            self._running.text = text
            self._runner.forward(ids)

        text.run = Paused(forward)
        self._undo.callback(text.run.abandon)
        return text

    def go_on(self, texts: Sequence[Text], product_of: Callable[[Text], Any]) -> None:
        """Gives each text the outputs of the product that it waits at, and runs it up to the next."""
        list(self._pool.map(lambda text: text.run.answer(product_of(text)), texts))

    def can_skip(self, layers: int, ids: Sequence[int]) -> bool:
        """Returns whether the rest of the model needs no more of its first layers than the last one's output.

        It does need more where layers share their keys and values, for example.
        """
        outputs: list[Any] = []

        def logits(text: Text) -> Any:
            self._running.text = text
            with self._runner.products.taken_over(product):
                return self._runner.forward(ids[:PROBE_TOKENS]).logits

        with ExitStack() as hooks:
            for layer in self._runner.layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output)))
            whole = logits(Text(0))
        try:
            return bool(torch.equal(whole, logits(Text(0, layers, outputs[layers - 1]))))
        except (LookupError, TypeError, AttributeError):
            return False

    def _through_layer(self, layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        text: Text = self._running.text
        if text.layers_done >= text.layers_to_skip:
            text.residual = layer_input(arguments, keywords).flatten(0, -2)
            text.last_output = type(layer).forward(layer, *arguments, **keywords)
            text.residual = text.experts_inputs = None
        text.layers_done += 1
        return text.last_output

    def _note_experts_inputs(self, _: Any, arguments: tuple[Any, ...]) -> None:
        self._running.text.experts_inputs = arguments[0].flatten(0, -2) if arguments else None


def next_weight(texts: Sequence[Text]) -> Weight | None:
    """Returns the weight whose turn it is, or None when all texts have ended.

    Texts part only among experts, since each passes over those that none of its tokens goes to. Then the first expert's
    turn comes first, and whatever follows the experts waits for all.
    """
    weights = [text.product.weight for text in texts if text.product]
    return min(weights, key=lambda each: (expert_number(each) is None, expert_number(each)), default=None)


def expert_number(weight: Weight) -> int | None:
    """Returns which of a layer's routed experts a matrix belongs to, if to any."""
    named = EXPERT_NUMBER.search(weight.origin.parameter)
    return int(named[1]) if named else weight.expert


def layer_input(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Returns the hidden states among a layer's arguments."""
    return arguments[0] if arguments else keywords["hidden_states"]

"""Takes several texts through a model one layer at a time, so that they share each layer's time in memory.

What lies between the layers differs by architecture: masks, rotations, shared KV, inputs for each layer. So each text
runs the model's own `forward`, which is paused wherever it calls a layer or the head.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from weightsmith.running.paused import Paused, ask

if TYPE_CHECKING:
    from weightsmith.running.runner import Runner


def outputs_by_layers(runner: "Runner", forwards: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    """Yields what each of these calls of the model returns. Only one text's logits are in memory at a time."""
    head = runner.module.get_output_embeddings()
    with ExitStack() as stack:
        for module in (*runner.layers, *([] if head is None else [head])):
            module.forward = partial(_wait_for_turn, module)
            stack.callback(delattr, module, "forward")
        texts = []
        for forward in forwards:
            texts.append(Paused(forward))
            stack.callback(texts[-1].abandon)
        while (layer := texts[0].question) is not None and layer is not head:
            with runner.holding(layer):
                for text in texts:
                    text.answer(None)
        for text in texts:
            while text.question is not None:
                text.answer(None)
            yield text.take_output()


def _wait_for_turn(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
    ask(module)
    return type(module).forward(module, *arguments, **keywords)

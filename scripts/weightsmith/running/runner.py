"""Runs any checkpoint in transformers, in float32, with only the weights that are in use in memory."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
import transformers

from weightsmith.base.errors import UserError
from weightsmith.model.description import CONTEXT_KEYS
from weightsmith.model.tensors import Array, Tensor, all_finite
from weightsmith.running.loading import build_model, read_config, stated_class
from weightsmith.running.precision import rough_type
from weightsmith.running.products import FEW_TOKENS, SOME_TOKENS, Products, Weight, product
from weightsmith.running.walk import outputs_by_layers
from weightsmith.running.weights import Loader, ScratchTensor, as_loader, checkpoint_loaders
from weightsmith.running.workers import Workers

MOST_WEIGHTS_HELD = 400_000_000
# Their activations are in memory together.
TEXTS_A_ROUND = 8


class Text(Protocol):
    @property
    def ids(self) -> list[int]:
        """Its tokens."""

    @property
    def start(self) -> int:
        """The first token's position."""


class Prompt(Protocol):
    @property
    def ids(self) -> list[int]:
        """Its tokens."""

    @property
    def most_tokens(self) -> int:
        """The longest that its answer may be."""

    @property
    def stop_ids(self) -> list[int]:
        """The tokens that end its answer, and are no part of it."""

    def is_answered_by(self, answer: list[int]) -> bool:
        """Returns whether generation ends here, although no stop id has come."""


class Runner:
    """A model of any architecture. `kind` is transformers' class for it, by default the one that the config names."""

    def __init__(
        self, config: Any, weights: Mapping[str, Tensor | Loader], device: str = "cpu", kind: Any = None
    ) -> None:
        self.weights = {name: as_loader(source) for name, source in weights.items()}
        """By their names in the checkpoint. A matrix that is replaced here is used from its next product on."""
        self.products = Products(device)
        self.module, self.unexpected = build_model(kind or stated_class(config), config, self.weights, self.products)
        self.is_small = bool(self.module.num_parameters() <= MOST_WEIGHTS_HELD)

    @cached_property
    def layers(self) -> list[Any]:
        """Returns the language model's layers: the list of modules that has the most weights."""
        lists = [each for each in self.module.get_decoder().modules() if isinstance(each, torch.nn.ModuleList)]
        return list(max(lists, key=lambda each: sum(map(torch.numel, each.parameters()))))

    @property
    def head(self) -> Weight | None:
        """Returns the matrix that gives the logits. A tied one is the embedding's table."""
        weight: Weight | None = getattr(self.module.get_output_embeddings(), "weight", None)
        return weight

    @cached_property
    def tables(self) -> list[Weight]:
        """Returns the matrices whose rows are looked up, such as the embedding."""
        modules = (each for each in self.module.modules() if isinstance(each, torch.nn.Embedding))
        return list({id(each.weight): each.weight for each in modules if isinstance(each.weight, Weight)}.values())

    @property
    def context(self) -> int | None:
        """Returns the longest text that the model takes, if it has a limit."""
        config = self.module.config.get_text_config()
        return next(filter(None, (getattr(config, key, None) for key in CONTEXT_KEYS)), None)

    def unused(self) -> list[str]:
        """Returns the stored tensors that the model does not run, also those that its loader passes over in silence."""
        patterns = self.module._keys_to_ignore_on_load_unexpected or ()
        ignored = (name for name in self.weights if any(re.search(each, name) for each in patterns))
        return sorted({*self.unexpected, *ignored})

    def placed(self, values: Any) -> Any:
        """Returns an array, or nested lists, as a tensor on the model's device."""
        return torch.as_tensor(values).to(self.products.device)

    def forward(self, ids: Sequence[int], start: int = 0, **settings: Any) -> Any:
        """Returns transformers' output for one text, whose first token has the position `start`."""
        if start:
            settings["position_ids"] = self.placed([range(start, start + len(ids))])
        return self.module(input_ids=self.placed([ids]), use_cache=False, **settings)

    def logits(self, text: Text, rows: list[int] | None = None) -> Array:
        """Returns the logits after each token, or after those in `rows` alone."""
        if rows is None:
            return _array(self.forward(text.ids, text.start).logits[0])
        logits = self.forward(text.ids, text.start, logits_to_keep=self.placed(rows)).logits[0]
        # A few architectures give all of them whatever is asked.
        return _array(logits if len(logits) == len(rows) else logits[rows])

    def all_logits(self, texts: Sequence[Text]) -> Iterator[Array]:
        """Yields each text's logits. Several texts share each reading of a layer's weights."""
        for first in range(0, len(texts), TEXTS_A_ROUND):
            forwards = [partial(self.forward, text.ids, text.start) for text in texts[first : first + TEXTS_A_ROUND]]
            # A loop's variable would keep each text's logits while the next one's are computed.
            yield from map(lambda output: _array(output.logits[0]), outputs_by_layers(self, forwards))  # noqa: C417

    def answers(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """Generates greedy answers for all prompts in one batch."""
        if not prompts:
            return []
        width, threads = max(len(each.ids) for each in prompts), torch.get_num_threads()
        lengths: dict[int, int] = {}

        def are_answered(texts: Any, *_: Any, **__: Any) -> Any:
            for number, (prompt, answer) in enumerate(zip(prompts, texts[:, width:].tolist(), strict=True)):
                if answer[-1] in prompt.stop_ids:
                    lengths.setdefault(number, len(answer) - 1)
                elif prompt.is_answered_by(answer):
                    lengths.setdefault(number, len(answer))
            return self.placed([number in lengths for number in range(len(prompts))])

        # The model's own would bring its sampling and its penalties.
        self.module.generation_config = transformers.GenerationConfig(pad_token_id=0)
        # On a busy machine, threads would spend far longer waiting for each other than on such small products.
        torch.set_num_threads(1 if self.is_small and len(prompts) < FEW_TOKENS else threads)
        with self.generating(), self.products.taken_over(_product_without_repeats):
            texts = self.module.generate(
                input_ids=self.placed([[0] * (width - len(each.ids)) + each.ids for each in prompts]),
                attention_mask=self.placed([[0] * (width - len(each.ids)) + [1] * len(each.ids) for each in prompts]),
                do_sample=False,
                use_cache=True,
                max_new_tokens=max(each.most_tokens for each in prompts),
                stopping_criteria=[are_answered],
            )
        torch.set_num_threads(threads)
        return [text[: lengths.get(number)] for number, text in enumerate(texts[:, width:].tolist())]

    @contextmanager
    def holding(self, part: Any) -> Iterator[None]:
        """Keeps a module's matrices on the device once they are read. A large model's experts are too many for it."""
        weights = [each for each in part.parameters() if isinstance(each, Weight) and (self.is_small or each.ndim == 2)]
        for weight in weights:
            weight.hold(True)
        try:
            yield
        finally:
            for weight in weights:
                weight.hold(False)

    def holding_if_small(self) -> Any:
        """Returns a context for many passes over all weights."""
        return self.holding(self.module) if self.is_small else nullcontext()

    @contextmanager
    def generating(self) -> Iterator[None]:
        """A context for generation. Only tokens come of its products, so their last bits need not be the usual ones."""
        self.products.always_in_onednn = True
        try:
            with self.holding_if_small():
                yield
        finally:
            self.products.always_in_onednn = False

    @contextmanager
    def sharing_products(self, pool: Workers) -> Iterator[None]:
        """Shares each matrix product among the workers, whose number moves no sum."""
        self.products.pool = pool
        try:
            yield
        finally:
            self.products.pool = None

    def keep_decoded(self) -> None:
        """Keeps each tensor in a scratch file once it is read, for many passes over weights that are slow to decode."""
        before = dict(self.weights)
        kept = cache(lambda name: ScratchTensor(before[name]()[...]))
        self.weights.update({name: partial(lambda name: kept(name).mapped(), name) for name in before})


def _product_without_repeats(weight: Weight, inputs: Any, is_transposed: bool) -> Any:
    """Multiplies a run of equal rows once. A short prompt's padding is such a run."""
    if len(inputs) <= SOME_TOKENS:
        return product(weight, inputs, is_transposed)
    is_new = torch.cat([inputs.new_ones(1, dtype=torch.bool), (inputs[1:] != inputs[:-1]).any(dim=1)])
    return product(weight, inputs[is_new], is_transposed)[is_new.cumsum(dim=0) - 1]


def refuse_non_finite(logits: Array) -> None:
    """Refuses a model that overflows even in float32."""
    if not all_finite(logits):
        raise UserError("The source itself gives non-finite logits in float32. Use another checkpoint.")


def _array(values: Any) -> Array:
    array: Array = values.cpu().numpy()
    return array


def load_runner(folder: Path, device: str = "cpu", kind: Any = None) -> Runner:
    """Returns a runner for a checkpoint, or for any folder with a config and safetensors files."""
    return Runner(read_config(folder, kind), checkpoint_loaders(folder), device, kind)


def load_rough_runner(folder: Path, device: str) -> Runner:
    """Returns a runner for calibration, whose products are as fast as they can be and need not be exact."""
    runner = load_runner(folder, device)
    runner.products.factor_type = rough_type(device)
    return runner

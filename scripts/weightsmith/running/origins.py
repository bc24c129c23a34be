"""Which tensors of a checkpoint make each of a model's parameters, by transformers' own conversion mappings.

Its loader renames tensors, stacks experts, fuses or splits matrices, and unpacks MXFP4. Here the same conversions are
made for one parameter, or one expert, at a time.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from transformers import core_model_loading as loader
from transformers.conversion_mapping import get_model_conversion_mapping

from weightsmith.running.weights import Loader

Sources = dict[str, list[str]]
"""Names in the checkpoint, by the converter's pattern that they match. Experts that are stored apart share one."""


@dataclass(frozen=True)
class Matrix:
    """A matrix of the checkpoint, or the part of one, that takes part in a product."""

    name: str
    expert: int | None
    """Its index in a tensor that stacks all experts."""
    outputs: slice
    """Which of the product's outputs it gives. Not all, where transformers has fused several matrices."""
    offset: int
    """Where those are among its own outputs. Above 0, where transformers has split it."""


@dataclass(frozen=True)
class Origin:
    """How one parameter is made."""

    model: Any
    weights: Mapping[str, Loader]
    parameter: str
    sources: Sources
    converter: Any = None
    first_parameter: str = ""
    """Of those that the converter makes at once."""
    offset: int = 0

    def load(self, expert: int | None = None) -> Any:
        """Returns the parameter, or one expert's matrix in it, in its stored type."""
        if self.converter is None:
            stored = self.weights[self.sources[""][0]]()
            return stored if expert is None else stored[expert : expert + 1][0]
        if expert is None:
            return self._converted(self.sources, ...)
        if self._has_experts_apart():
            return self._converted({key: [names[expert]] for key, names in self.sources.items()}, ...)[0]
        # Such a step decides by the whole stack's shape whether to transpose it.
        if any(getattr(step, "check_dims", False) for step in self.converter.operations):
            return self.load()[expert]
        return self._converted(self.sources, slice(expert, expert + 1))[0]

    def matrices(self, expert: int | None = None) -> list[Matrix]:
        """Returns what the parameter, or one expert's matrix in it, is in the checkpoint."""
        place, index = (expert, None) if expert is not None and self._has_experts_apart() else (0, expert)
        names = [names[place] for names in self.sources.values()]
        shapes = [self.weights[name]().shape for name in names] if len(names) > 1 else []
        # A packed matrix is known by its codes, which come before its scales.
        if not shapes or len({shape[-1] for shape in shapes}) > 1:
            return [Matrix(min(names), index, slice(None), self.offset)]
        ends = list(accumulate((shape[-2] for shape in shapes), initial=0))
        return [Matrix(name, index, slice(*ends[n : n + 2]), 0) for n, name in enumerate(names)]

    def _has_experts_apart(self) -> bool:
        return any("*" in pattern for pattern in self.sources)

    def _converted(self, sources: Sources, rows: Any) -> Any:
        given = {pattern: [self.weights[name]()[rows] for name in names] for pattern, names in sources.items()}
        return _convert(self.converter, given, self.first_parameter, self.model)[self.parameter]


def find_origins(model: Any, weights: Mapping[str, Loader], quantizer: Any) -> dict[str, Origin]:
    """Returns the origin of each parameter and buffer that the checkpoint fills."""
    transforms = get_model_conversion_mapping(model, hf_quantizer=quantizer)
    renamings = [each for each in transforms if isinstance(each, loader.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, loader.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    state, prefix = model.state_dict(), model.base_model_prefix
    matched: dict[str, Sources] = {}
    for name in sorted(weights, key=loader.dot_natural_key):
        target, pattern = loader.rename_source_key(name, renamings, converters, prefix, state)
        if target not in state and name in state:
            target, pattern = name, None
        if target in state:
            matched.setdefault(target, {}).setdefault(pattern or "", []).append(name)
    origins = {}
    for target, sources in matched.items():
        if "" in sources:
            origins[target] = Origin(model, weights, target, {"": sources[""]})
            continue
        converter, offset = by_pattern[next(iter(sources))], 0
        sources = {pattern: sources[pattern] for pattern in converter.source_patterns if pattern in sources}
        for parameter in _targets(converter, sources, weights, target, model):
            origins[parameter] = Origin(model, weights, parameter, sources, converter, target, offset)
            offset += math.prod(state[parameter].shape[-2:-1])
    return origins


def _targets(converter: Any, sources: Sources, weights: Mapping[str, Loader], first: str, model: Any) -> list[str]:
    if len(converter.target_patterns) == 1:
        return [first]
    given = {
        pattern: [torch.empty(weights[name]().shape, device="meta") for name in names]
        for pattern, names in sources.items()
    }
    return list(_convert(converter, given, first, model))


def _convert(converter: Any, given: dict[str, list[Any]], first: str, model: Any) -> dict[str, Any]:
    converter = copy.copy(converter)
    converter.collected_tensors = given
    made = converter.convert(first, model=model, config=model.config)
    return {name: (values[0] if isinstance(values, list) else values).detach() for name, values in made.items()}

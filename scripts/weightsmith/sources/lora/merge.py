"""Merges an adapter into a model of one of the families."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.lora.products import FACTOR, OTHER_BASE, factors_by_module, loaded, with_product
from weightsmith.sources.lora.rounding import Merge
from weightsmith.sources.lora.settings import REMEDY, TRAINED_TOKENS, LoraSettings
from weightsmith.sources.names import canonical_name
from weightsmith.sources.weight_files import by_name

EMBEDDING_MODULE, HEAD_MODULE = (name.removesuffix(".weight") for name in (EMBEDDING, HEAD))
NEW_ROWS = ".trainable_tokens_delta"


def merged(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings) -> Merge:
    """Always with a head of its own, since a tied one may part from the embedding."""
    # PEFT may save a module's original beside its trained copy.
    copies = {plain_name(name): tensor for name, tensor in adapter.items() if ".modules_to_save." in name}
    others = (name for name in adapter if plain_name(name) not in copies and ".original_module." not in name)
    named = by_name((plain_name(name), adapter[name]) for name in others) | copies
    whole = {
        name: tensor for name, tensor in named.items() if not FACTOR.fullmatch(name) and not name.endswith(NEW_ROWS)
    }
    if unknown := [tensor.origin for name, tensor in whole.items() if name not in (*base, HEAD)]:
        raise UserError(f"{unknown[0]} is neither a LoRA factor nor a weight of the base. {REMEDY}")
    tensors = dict(base) | whole
    tensors.setdefault(HEAD, (base if settings.unties_head() else tensors)[EMBEDDING])
    changed = _with_trained_tokens(tensors, named, settings, tied=HEAD not in base)
    for module, factors in factors_by_module(named, settings).items():
        if (name := f"{module}.weight") not in tensors:
            raise UserError(f"{factors.down.origin} adapts {module}, which the base does not have. {OTHER_BASE}")
        changed[name] = with_product(changed.get(name, tensors[name]), factors, module, settings)
    if settings.ensures_tying and HEAD not in base:
        tensors[HEAD] = tensors[EMBEDDING]
        changed.pop(HEAD, None)
        changed |= {HEAD: changed[EMBEDDING]} if EMBEDDING in changed else {}
    return Merge(tensors, changed)


def plain_name(name: str) -> str:
    """Trainers that save the state dict themselves keep the adapter's name in it."""
    name = canonical_name(re.sub(r"\.(modules_to_save|default|token_adapter)(?=\.|$)", "", name))
    return re.sub(r"^(model\.)+(?=lm_head\.)", "", name)


def _with_trained_tokens(
    tensors: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings, *, tied: bool
) -> dict[str, Tensor]:
    """Despite their name, the saved rows replace the base's."""
    saved = {name.removesuffix(NEW_ROWS): rows for name, rows in adapter.items() if name.endswith(NEW_ROWS)}
    tokens = {module: settings.trained_tokens(module) for module in (*saved, EMBEDDING_MODULE, HEAD_MODULE)}
    if tied and EMBEDDING_MODULE in saved and tokens[HEAD_MODULE] in ([], tokens[EMBEDDING_MODULE]):
        saved[HEAD_MODULE], tokens[HEAD_MODULE] = saved[EMBEDDING_MODULE], tokens[EMBEDDING_MODULE]
    if lacking := [module for module, ids in tokens.items() if ids and module not in saved]:
        raise UserError(f"The adapter trains tokens of {lacking[0]}, and holds no rows for them. Save it again.")
    replaced = {}
    for module, rows in saved.items():
        weight, ids = tensors.get(f"{module}.weight"), tokens[module]
        if not weight or not ids or rows.shape != (len(ids), weight.shape[-1]) or max(ids) >= weight.shape[0]:
            raise UserError(f"{rows.origin} does not fit `{TRAINED_TOKENS}` and the base's {module}. {OTHER_BASE}")
        replaced[f"{module}.weight"] = _with_rows(weight, np.array(ids), rows)
    return replaced


def _with_rows(weight: Tensor, ids: Array, rows: Tensor) -> Tensor:
    def read(start: int, stop: int) -> Array:
        block, inside = weight.read(start, stop).astype(F32), (start <= ids) & (ids < stop)
        block[ids[inside] - start] = loaded(rows)[inside]
        return block

    return replace(weight, dtype=F32, read=read, origin=f"{weight.origin} with its adapter")

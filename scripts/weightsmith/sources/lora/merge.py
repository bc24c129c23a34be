"""Adds an adapter's low-rank products to the base's weights, a block of rows at a time."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from weightsmith.errors import UserError
from weightsmith.model.spec import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.lora.settings import REMEDY, TRAINED_TOKENS, LoraSettings
from weightsmith.sources.names import canonical_name
from weightsmith.sources.weight_files import by_name

EMBEDDING_MODULE, HEAD_MODULE = (name.removesuffix(".weight") for name in (EMBEDDING, HEAD))
FACTOR = re.compile(r"(.+)\.lora_(?:embedding_)?([AB])(?:\.weight)?")
NEW_ROWS = ".trainable_tokens_delta"
OTHER_BASE = "Name the base that it was trained on with `--base`, or in options.normalize.base."


def merged(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings) -> dict[str, Tensor]:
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
    tensors |= _with_trained_tokens(tensors, named, settings, tied=HEAD not in base)
    for module, pair in factor_pairs(named).items():
        if (name := f"{module}.weight") not in tensors:
            raise UserError(f"{pair['A'].origin} adapts {module}, which the base does not have. {OTHER_BASE}")
        tensors[name] = with_product(tensors[name], pair["A"], pair["B"], module, settings)
    return tensors | ({HEAD: tensors[EMBEDDING]} if settings.ensures_tying and HEAD not in base else {})


def factor_pairs(named: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """`A` and `B`, by their module."""
    factors: dict[str, dict[str, Tensor]] = {}
    for name, tensor in named.items():
        if match := FACTOR.fullmatch(name):
            factors.setdefault(match[1], {})[match[2]] = tensor
    for pair in factors.values():
        if len(pair) != 2:
            raise UserError(f"{next(iter(pair.values())).origin} lacks its other factor. Save the adapter again.")
    return factors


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
        block, inside = np.array(weight.read(start, stop)), (start <= ids) & (ids < stop)
        with np.errstate(over="ignore"):
            block[ids[inside] - start] = _loaded(rows)[inside].astype(F32).astype(weight.dtype)
        return block

    return replace(weight, read=read, origin=f"{weight.origin} with its adapter")


def with_product(weight: Tensor, down: Tensor, up: Tensor, module: str, settings: LoraSettings) -> Tensor:
    # An embedding's rows are its inputs.
    embeds = f"{module}.weight" == EMBEDDING
    rank, scale = settings.rank(module), settings.scale(module)
    outputs, inputs = (weight.shape[-1], weight.shape[0]) if embeds else (weight.shape[0], weight.shape[-1])
    for factor, shape in ((down, (rank, inputs)), (up, (outputs, rank))):
        if factor.shape != shape or len(weight.shape) != 2:
            raise UserError(
                f"{factor.origin} has the shape {list(factor.shape)}, but the base and the rank {rank} make it "
                f"{list(shape)}. {OTHER_BASE}"
            )

    def read(start: int, stop: int) -> Array:
        left, right = (_loaded(down).T, _loaded(up).T) if embeds else (_loaded(up), _loaded(down))
        total: Array = weight.read(start, stop).astype(F32) + scale * (left[start:stop] @ right)
        with np.errstate(over="ignore"):
            return total.astype(F32).astype(weight.dtype)

    return replace(weight, read=read, origin=f"{weight.origin} with its adapter")


@lru_cache(maxsize=4)
def _loaded(factor: Tensor) -> Array:
    """In float64, so that the order in which a processor sums does not show in the rounded weights."""
    values = factor.whole().astype(np.float64)
    if not np.isfinite(values).all():
        raise UserError(f"{factor.origin} holds NaN or infinity. Its training diverged: use an earlier checkpoint.")
    return values

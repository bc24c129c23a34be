"""Merges an adapter into its base, and measures what rounding the sums to the base's type would lose."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, DType, Tensor
from weightsmith.sources.lora.products import FACTOR, OTHER_BASE, factors_by_module, loaded, with_product
from weightsmith.sources.lora.settings import REMEDY, TRAINED_TOKENS, LoraSettings
from weightsmith.sources.names import canonical_name, without_wrappers
from weightsmith.sources.weight_files import by_name
from weightsmith.sources.weights import ANY_EMBEDDING

EMBEDDING_MODULE, HEAD_MODULE = (name.removesuffix(".weight") for name in (EMBEDDING, HEAD))
NEW_ROWS = ".trainable_tokens_delta"
# An adapter has transformers' names for the modules, and a checkpoint its publisher's. They differ in these levels.
LEVELS = ("model", "language_model", "text_model", "backbone", "vision_model")
ANY_HEAD = re.compile(r"(.*\.)?(lm_head|embed_out)\.weight")
# bfloat16 comes to this where an adapter's changes are about a sixtieth of the weights.
MOST_SHARE_LOST = 0.1
SAMPLED_BLOCKS = 3


@dataclass(frozen=True)
class Merge:
    """A base with an adapter's changes, before any rounding."""

    before: Mapping[str, Tensor]
    """All weights, each in the type that it would be stored in."""
    changed: Mapping[str, Tensor]
    """Those that the adapter changes, in float32."""

    def share_lost(self) -> float:
        """Returns the error that rounding would add to a weight, over the adapter's change to it, as a mean."""
        shares = [_share_lost(self.before[name], exact) for name, exact in self.changed.items()]
        return fmean([share for share in shares if share is not None] or [0])

    def exact(self) -> dict[str, Tensor]:
        """Returns all weights, with the changed ones in float32."""
        return {**self.before, **self.changed}

    def rounded(self) -> dict[str, Tensor]:
        """Returns all weights, with the changed ones rounded to the base's type."""
        return {**self.before, **{name: _rounded(t, self.before[name].dtype) for name, t in self.changed.items()}}


def merged(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings) -> Merge:
    """Merges an adapter into a model of one of the families.

    The result has a head of its own, since a tied one may part from the embedding.
    """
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
    """Returns the canonical name for an adapter's tensor.

    Trainers that save the state dict themselves keep the adapter's name in it.
    """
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


def adapted_name(name: str) -> str:
    """Returns a tensor's name as it was in the model that the adapter was trained on."""
    return without_wrappers(re.sub(r"\.(modules_to_save|default)(?=\.|$)", "", name))


def merged_by_name(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings) -> Merge:
    """Merges an adapter into a model of which only the tensors' names are known, and leaves any tie alone."""
    tensors, stored = dict(base), _by_essential_name(base)
    named = by_name((adapted_name(name), each) for name, each in adapter.items() if ".original_module." not in name)

    is_tied = not any(map(ANY_HEAD.fullmatch, base))

    def place(name: str, origin: str, *, is_whole: bool) -> str:
        is_embedding = ANY_EMBEDDING.fullmatch(name)
        if (is_embedding and not is_whole) or (is_tied and (is_embedding or ANY_HEAD.fullmatch(name))):
            raise UserError(
                f"{origin} changes the embedding or a tied head, "
                f"which Weightsmith can't merge for this architecture. {REMEDY}"
            )
        if len(found := stored.get(_essential(name), [])) != 1:
            module = name.removesuffix(".weight")
            raise UserError(f"{origin} adapts {module}, which the base does not have. {OTHER_BASE}")
        return found[0]

    for name, tensor in named.items():
        if not FACTOR.fullmatch(name):
            whole = place(name, tensor.origin, is_whole=True)
            if tensor.shape != base[whole].shape:
                raise UserError(f"{tensor.origin} has another shape than the base's {whole}. {REMEDY}")
            tensors[whole] = tensor
    changed = {}
    for module, factors in factors_by_module(named, settings).items():
        name = place(f"{module}.weight", factors.down.origin, is_whole=False)
        changed[name] = with_product(tensors[name], factors, module, settings)
    return Merge(tensors, changed)


def _essential(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in LEVELS)


def _by_essential_name(tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in tensors:
        names.setdefault(_essential(name), []).append(name)
    return names


def _rounded(tensor: Tensor, dtype: DType) -> Tensor:
    def read(start: int, stop: int) -> Array:
        # The checkpoint's writer refuses the infinity, by the tensor's name.
        with np.errstate(over="ignore"):
            return tensor.read(start, stop).astype(dtype)

    return replace(tensor, dtype=dtype, read=read)


def _share_lost(base: Tensor, exact: Tensor) -> float | None:
    """From a few blocks that have changed, spread over the tensor. None where nothing has."""
    if base.dtype == F32:
        return None
    spans = list(exact.spans())
    stride = -(-len(spans) // SAMPLED_BLOCKS)
    changes, errors = [], []
    for span in (span for first in range(stride) for span in spans[first::stride]):
        values = exact.read(*span)
        with np.errstate(over="ignore", invalid="ignore"):
            change = np.square(values - base.read(*span).astype(F32), dtype=np.float64).sum()
            error = np.square(values - values.astype(base.dtype).astype(F32), dtype=np.float64).sum()
        if change > 0:
            changes.append(change)
            errors.append(error)
        if len(changes) == SAMPLED_BLOCKS:
            break
    # An overflow loses all.
    return float(np.fmin(np.sqrt(sum(errors) / sum(changes)), 1)) if changes else None

"""Merges an adapter into a model outside the families, of which only the tensors' names are known."""

import re
from collections.abc import Mapping

from weightsmith.base.errors import UserError
from weightsmith.model.tensors import Tensor
from weightsmith.sources.lora.products import FACTOR, OTHER_BASE, factors_by_module, with_product
from weightsmith.sources.lora.rounding import Merge
from weightsmith.sources.lora.settings import REMEDY, LoraSettings
from weightsmith.sources.names import without_wrappers
from weightsmith.sources.weight_files import by_name
from weightsmith.sources.weights import ANY_EMBEDDING

# An adapter has transformers' names for the modules, and a checkpoint its publisher's. They differ in these levels.
LEVELS = ("model", "language_model", "text_model", "backbone", "vision_model")
HEAD = re.compile(r"(.*\.)?(lm_head|embed_out)\.weight")


def adapted_name(name: str) -> str:
    """As in the model that the adapter was trained on."""
    return without_wrappers(re.sub(r"\.(modules_to_save|default)(?=\.|$)", "", name))


def merged_by_name(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: LoraSettings) -> Merge:
    tensors, stored = dict(base), _by_essential_name(base)
    named = by_name((adapted_name(name), each) for name, each in adapter.items() if ".original_module." not in name)

    is_tied = not any(map(HEAD.fullmatch, base))

    def place(name: str, origin: str, *, is_whole: bool) -> str:
        is_embedding = ANY_EMBEDDING.fullmatch(name)
        if (is_embedding and not is_whole) or (is_tied and (is_embedding or HEAD.fullmatch(name))):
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

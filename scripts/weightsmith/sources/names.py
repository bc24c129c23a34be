"""Tensor names, freed of what training wrappers add."""

import re
from collections.abc import Callable, Iterable, Mapping

from weightsmith.errors import UserError, listing
from weightsmith.model.notes import Notes
from weightsmith.model.spec import EMBEDDING, HEAD
from weightsmith.model.tensors import Tensor
from weightsmith.sources.weight_files import by_name

WRAPPERS = (
    *("_orig_mod", "module", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"),
    *("base_model", "base_layer"),
)
DECODER_PARTS = ("embed_tokens", "layers", "norm", "rotary_emb")
BUFFER = re.compile(
    r"(.*\.)?(rotary_emb\.(inv_freq|original_inv_freq|cos_cached|sin_cached)|rope\.freqs"
    r"|(attn|self_attn|attention)\.masked_bias|(attn|attention)\.bias|_extra_state|embeddings\.position_ids)"
)


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def without_wrappers(name: str) -> str:
    """PEFT's has two parts, and the second is also a decoder's usual name."""
    return unwrapped(name.replace("base_model.model.", "", 1))


def canonical_name(name: str) -> str:
    """Also mends a decoder that was saved bare, or inside another model."""
    name = re.sub(r"^(model\.)+", "", plain := unwrapped(name))
    if name.split(".")[0] in DECODER_PARTS:
        return f"model.{name}"
    return name if name == HEAD else plain


def foreign_naming(names: Iterable[str]) -> Callable[[str], str]:
    """Only a model that is laid out like Llama is known to have `model.` before its decoder."""
    return canonical_name if EMBEDDING in map(canonical_name, names) else without_wrappers


def without_buffers(tensors: Mapping[str, Tensor], notes: Notes) -> dict[str, Tensor]:
    if buffers := [name for name in tensors if BUFFER.fullmatch(unwrapped(name))]:
        notes.repaired(f"Saved buffers are left out, since they follow from the settings: {listing(buffers, 3)}.")
    return {name: tensor for name, tensor in tensors.items() if name not in buffers}


def renamed(tensors: Mapping[str, Tensor], mended: Callable[[str], str], notes: Notes) -> dict[str, Tensor]:
    _refuse_unmerged(tensors)
    if changed := [name for name in tensors if mended(name) != name]:
        example = f"{changed[0]} becomes {mended(changed[0])}"
        notes.repaired(f"{len(changed)} tensors have a wrapper's prefix in their names, which is mended: {example}.")
    return by_name((mended(name), tensor) for name, tensor in tensors.items())


def _refuse_unmerged(names: Iterable[str]) -> None:
    if factor := next((name for name in names if ".lora_" in name), None):
        raise UserError(
            f"The weights hold an unmerged LoRA adapter ({factor}). Save the adapter by itself with PEFT's "
            "save_pretrained, and name that folder."
        )

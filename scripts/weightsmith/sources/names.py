"""Tensor names, freed of what training wrappers add."""

import re
from collections.abc import Callable, Iterable, Mapping

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.names import EMBEDDING
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Tensor
from weightsmith.sources.weight_files import by_name

WRAPPERS = (
    *("_orig_mod", "module", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"),
    *("base_model", "base_layer", "pretrained_model", "auto_model"),
)
# What a decoder's names start with inside a vision model, or inside a trainer's own module.
OUTER_LEVELS = re.compile(r"^((model|language_model|text_model)\.)+")
# Unsloth has saved Qwen3.5 with this level three times over, and with the vision part inside it.
REPEATED_LEVEL = re.compile(r"^model\.(language_model\.)+(?:model\.)?")
HELD_MODEL = re.compile(r"model\.(model|lm_head|gpt_neox)\.")
# TRL's PPO saves it beside the model. It only serves training.
VALUE_HEAD = "v_head.summary."
DECODER_PARTS = ("embed_tokens", "layers", "norm", "rotary_emb", "embedding_norm", "final_layernorm")
BUFFER = re.compile(
    r"(.*\.)?(rotary_emb\.(inv_freq|original_inv_freq|cos_cached|sin_cached)|rope\.freqs"
    r"|(attn|self_attn|attention)\.masked_bias|(attn|attention)\.bias|_extra_state|embeddings\.position_ids)"
)


def unwrapped(name: str) -> str:
    """Returns a name less the levels that wrappers such as FSDP and `torch.compile` add."""
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def without_wrappers(name: str) -> str:
    """Returns a name less any wrapper's levels, PEFT's included.

    PEFT's has two parts, and the second is also a decoder's usual name.
    """
    return unwrapped(name.replace("base_model.model.", "", 1))


def canonical_name(name: str) -> str:
    """Returns a name as Llama has it, also for a decoder that was saved bare or inside another model."""
    name = OUTER_LEVELS.sub("", plain := unwrapped(name))
    if name.startswith("lm_head."):
        return name
    return f"model.{name}" if name != plain or name.split(".")[0] in DECODER_PARTS else plain


def foreign_naming(names: Iterable[str], config: Json) -> Callable[[str], str]:
    """Returns the function that mends these names, for a model of no family.

    Only a model that is laid out like Llama is known to have `model.` before its decoder.
    """
    plain = [without_wrappers(name) for name in names]
    has_parts = "text_config" in config or "vision_config" in config
    is_nested = has_parts and any("language_model." in name or "text_model." in name for name in plain)
    if not is_nested and EMBEDDING in map(canonical_name, plain):
        return canonical_name
    # As Lightning leaves a model that its module holds as `self.model`.
    is_held = all(name.startswith("model.") for name in plain) and any(map(HELD_MODEL.match, plain))

    def mended(name: str) -> str:
        name = without_wrappers(name).removeprefix("model." if is_held else "")
        name = REPEATED_LEVEL.sub("model.language_model.", name)
        return name.replace("model.language_model.visual.", "model.visual.")

    return mended


def without_buffers(tensors: Mapping[str, Tensor], notes: Notes) -> dict[str, Tensor]:
    """Drops the saved buffers and TRL's value head, and notes that."""
    if buffers := [name for name in tensors if BUFFER.fullmatch(unwrapped(name))]:
        notes.repaired(f"Saved buffers are left out, since they follow from the settings: {listing(buffers, 3)}.")
    if value_head := [name for name in tensors if unwrapped(name).startswith(VALUE_HEAD)]:
        notes.repaired(f"The value head that TRL trains beside a model is left out: {listing(value_head, 3)}.")
    return {name: tensor for name, tensor in tensors.items() if name not in buffers + value_head}


def renamed(tensors: Mapping[str, Tensor], mended: Callable[[str], str], notes: Notes) -> dict[str, Tensor]:
    """Returns the tensors under their mended names, and refuses an unmerged adapter among them."""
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

"""A model outside the families: its config is passed on, and only other people's code understands it.

foreign.jsonl lists the architectures that the pinned converters claim. `weightsmith lock llamacpp-source` writes it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.companions import has_processor
from weightsmith.model.description import Description, describe
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tables import read_table

if TYPE_CHECKING:
    from weightsmith.model.checkpoint import AnyModel

CLAIMS = Path(__file__).with_suffix(".jsonl")
DECODER_ENDINGS = ("ForCausalLM", "LMHeadModel")
WHAT_IS_CONVERTED = "Weightsmith converts text generators, with or without vision, and embedding models."


def claims() -> list[Json]:
    """Returns the table's lines. Each has an `architecture`, its `formats`, and transformers' `model_types` for it.

    Some have a `projector` for images, and some are `headless`, so that they can only embed.
    """
    return read_table(CLAIMS)


def _claim(architecture: str) -> Json:
    return next((entry for entry in claims() if entry["architecture"] == architecture), {})


def generator_class(model_type: str) -> str | None:
    """Returns the class that generates text, and takes no images, for a model type that a converter claims."""
    generators = (entry for entry in claims() if not entry.get("headless") and not entry.get("projector"))
    return next((entry["architecture"] for entry in generators if model_type in entry["model_types"]), None)


def formats_claiming(architecture: str) -> list[str]:
    """Returns the formats whose upstream converter says that it takes this class."""
    return list(_claim(architecture).get("formats", ()))


def upstream_formats(spec: Description) -> list[str]:
    """Returns the formats whose upstream converter claims this model.

    llama.cpp goes by the language model's own class, where the config names one.
    """
    inner = (spec.config.get("text_config") or {}).get("architectures")
    nested = formats_claiming(str(inner[0])) if isinstance(inner, list) and inner else []
    claimed = {*formats_claiming(spec.architecture), *{"gguf"}.intersection(nested)}
    return sorted(claimed & {"gguf"} if spec.embeds else claimed)


def claims_projector(spec: Description) -> bool:
    """Returns whether llama.cpp converts the config's vision part, and transformers can check that."""
    return spec.has_vision and not spec.embeds and bool(_claim(spec.architecture).get("projector"))


def has_projector(model: "AnyModel") -> bool:
    """Returns whether a GGUF can have the model's vision part."""
    return model.vision is not None or (claims_projector(model.spec) and has_processor(model.companions))


def read_foreign(values: Json, notes: Notes, *, embeds: bool = False) -> Description:
    """Describes a source's config, with the class that transformers has for it. Refuses what can't be converted."""
    config = Fields(values, CONFIG)
    if config.has("auto_map"):
        notes.repaired("The config names code of its own, which is not run.")
    return describe(values, embeds=embeds, architecture=_architecture(config, notes, embeds))


def _architecture(config: Fields, notes: Notes, embeds: bool) -> str:
    model_type, listed = config.text("model_type"), config.values.get("architectures") or [""]
    if not isinstance(listed, list) or not isinstance(stated := listed[0], str):
        raise config.refusal("architectures", "a list of class names")
    fitting = [entry for entry in claims() if embeds or not entry.get("headless")]
    usual = next((entry["architecture"] for entry in fitting if model_type in entry["model_types"]), None)
    is_claimed = any(entry["architecture"] == stated for entry in fitting)
    if usual and not is_claimed:
        notes.repaired(f"The class is {usual}, as transformers has it for `{model_type}`, and not {stated or 'none'}.")
        return str(usual)
    named = f"{CONFIG}: `{model_type}` ({stated or 'with no `architectures`'})"
    if config.flag("is_encoder_decoder", False):
        raise UserError(f"{named} is an encoder-decoder, such as for translation or speech. {WHAT_IS_CONVERTED}")
    if embeds or is_claimed or stated.endswith(DECODER_ENDINGS):
        return stated
    if _claim(stated).get("headless"):
        raise UserError(
            f"{named} is an encoder, and nothing says how its tokens are pooled. To convert it as an embedding "
            "model, load it in sentence-transformers and save it, which adds modules.json."
        )
    raise UserError(f"{named} is not known as a text generator or an embedding model. {WHAT_IS_CONVERTED}")

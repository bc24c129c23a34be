"""The architectures that the pinned upstream converters claim.

foreign.jsonl lists them, and `weightsmith lock llamacpp-source` writes it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from weightsmith.base.jsonfiles import Json
from weightsmith.model.companions import has_processor
from weightsmith.model.description import Description
from weightsmith.model.tables import read_table

if TYPE_CHECKING:
    from weightsmith.model.checkpoint import AnyModel

CLAIMS = Path(__file__).with_suffix(".jsonl")


def claims() -> list[Json]:
    """Returns the table's lines. Each has an `architecture`, its `formats`, and transformers' `model_types` for it.

    Some have a `projector` for images, and some are `headless`, so that they can only embed.
    """
    return read_table(CLAIMS)


def claim_of(architecture: str) -> Json:
    """Returns the line of a class, which is empty if no converter claims it."""
    return next((entry for entry in claims() if entry["architecture"] == architecture), {})


def generator_class(model_type: str) -> str | None:
    """Returns the class that generates text, and takes no images, for a model type that a converter claims."""
    generators = (entry for entry in claims() if not entry.get("headless") and not entry.get("projector"))
    return next((entry["architecture"] for entry in generators if model_type in entry["model_types"]), None)


def formats_claiming(architecture: str) -> list[str]:
    """Returns the formats whose upstream converter says that it takes this class."""
    return list(claim_of(architecture).get("formats", ()))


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
    return spec.has_vision and not spec.embeds and bool(claim_of(spec.architecture).get("projector"))


def has_projector(model: "AnyModel") -> bool:
    """Returns whether a GGUF can have the model's vision part."""
    return model.vision is not None or (claims_projector(model.spec) and has_processor(model.companions))

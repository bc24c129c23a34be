"""What a Hugging Face config describes: one of the families, MiniCPM-V, or a foreign model. Runs on the host too."""

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.config import read_spec
from weightsmith.model.description import Description
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import read_foreign
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tables import names_in
from weightsmith.sources.lone_decoder import decoder_config
from weightsmith.sources.purpose import refuse_other_classes, refuse_other_rerankers

MINICPMV_LANGUAGES = {"2.5": "llama", "2.6": "qwen2"}
# The first revisions of 2.5 state no version, and no other release has this many queries.
QUERIES_OF_2_5 = 96


def is_minicpmv(config: Json) -> bool:
    return config.get("model_type") == "minicpmv"


def minicpmv_version(config: Json, notes: Notes) -> str:
    version = config.get("version")
    if version is None and config.get("query_num") == QUERIES_OF_2_5:
        notes.inferred(f"{CONFIG} states no version. Its {QUERIES_OF_2_5} queries make it MiniCPM-V 2.5.")
        version = 2.5
    if str(version) not in MINICPMV_LANGUAGES:
        raise UserError(
            f"{CONFIG}: this is MiniCPM-V {version or 'of no stated `version`'}, and only "
            f"{' and '.join(MINICPMV_LANGUAGES)} are read. Use one of those."
        )
    return str(version)


def language_config(config: Json, notes: Notes) -> Json:
    """MiniCPM-V states its language model's settings at the top level, under its own model type."""
    if not is_minicpmv(config):
        return decoder_config(config, notes)
    return config | {"model_type": MINICPMV_LANGUAGES[minicpmv_version(config, notes)]}


def read_architecture(config: Json, notes: Notes, *, embeds: bool = False, ranks: bool = False) -> Description:
    refuse_other_classes(config, embeds=embeds)
    if ranks:
        refuse_other_rerankers(config)
    if embeds:
        return read_foreign(config, notes, embeds=True)
    language = language_config(config, notes)
    is_native = Fields(language, CONFIG).text("model_type") in BY_MODEL_TYPE
    return read_spec(language, notes) if is_native else read_foreign(language, notes)


def names_of_source(config: Json) -> set[str]:
    """Returns the model types and classes under which reading this source may look it up in a table.

    They include those of its language model alone, which it becomes if the tensors have no vision part.
    """
    return names_in(config) | names_in(language_config(config | {"vision_config": None}, Notes()))

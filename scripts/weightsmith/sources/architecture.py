"""What a Hugging Face config describes: a model, or the language model inside a vision model. Runs on the host too."""

from collections.abc import Iterable

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.config import read_spec
from weightsmith.model.description import Description, describe
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import claim_of, claims, generator_class
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tables import names_in
from weightsmith.sources.purpose import WHAT_IS_CONVERTED, refuse_other_classes, refuse_other_rerankers

DECODER_ENDINGS = ("ForCausalLM", "LMHeadModel")
MINICPMV_LANGUAGES = {"2.5": "llama", "2.6": "qwen2"}
# The first revisions of 2.5 state no version, and no other release has this many queries.
QUERIES_OF_2_5 = 96
# They differ from these decoders only in the positions that they give a picture's tokens.
PLAIN_DECODERS = {"qwen2_vl": "qwen2", "qwen2_5_vl": "qwen2", "qwen3_vl": "qwen3", "qwen3_vl_moe": "qwen3_moe"}
ROPE_SECTIONS = ("rope_scaling", "rope_parameters")
# The whole model's config may state them for its decoder.
INHERITED = ("bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings")


def is_minicpmv(config: Json) -> bool:
    """Returns whether a config is MiniCPM-V's, of any version."""
    return config.get("model_type") == "minicpmv"


def minicpmv_version(config: Json, notes: Notes) -> str:
    """Returns a version that is read, stated or inferred, and refuses any other."""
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
    """Returns the config of MiniCPM-V's language model, or of a vision model's that is left alone."""
    if not is_minicpmv(config):
        return decoder_config(config, notes)
    return config | {"model_type": MINICPMV_LANGUAGES[minicpmv_version(config, notes)]}


def read_architecture(config: Json, notes: Notes, *, embeds: bool = False, ranks: bool = False) -> Description:
    """Returns a family's spec, or else a plain description. Refuses a model that does not generate or embed."""
    refuse_other_classes(config, embeds=embeds)
    if ranks:
        refuse_other_rerankers(config)
    if embeds:
        return _described(config, notes, embeds=True)
    language = language_config(config, notes)
    is_native = Fields(language, CONFIG).text("model_type") in BY_MODEL_TYPE
    return read_spec(language, notes) if is_native else _described(language, notes, embeds=False)


def _described(values: Json, notes: Notes, *, embeds: bool) -> Description:
    """Describes a source's config, with the class that transformers has for it. Refuses what can't be converted."""
    config = Fields(values, CONFIG)
    if config.has("auto_map"):
        notes.repaired("The config names code of its own, which is not run.")
    return describe(values, embeds=embeds, architecture=_class_name(config, notes, embeds))


def _class_name(config: Fields, notes: Notes, embeds: bool) -> str:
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
    if claim_of(stated).get("headless"):
        raise UserError(
            f"{named} is an encoder, and nothing says how its tokens are pooled. To convert it as an embedding "
            "model, load it in sentence-transformers and save it, which adds modules.json."
        )
    raise UserError(f"{named} is not known as a text generator or an embedding model. {WHAT_IS_CONVERTED}")


def names_of_source(config: Json) -> set[str]:
    """Returns the model types and classes under which reading this source may look it up in a table.

    They include those of its language model alone, which it becomes if the tensors have no vision part.
    """
    return names_in(config) | names_in(language_config(config | {"vision_config": None}, Notes()))


def without_absent_vision(config: Json, tensor_names: Iterable[str]) -> Json:
    """Returns the config without a vision part that the tensors lack.

    Early releases of mlx-lm drop the vision part's tensors, and leave its config.
    """
    if all(name.startswith("language_model.") for name in tensor_names):
        return {key: value for key, value in config.items() if key != "vision_config"}
    return config


def decoder_config(config: Json, notes: Notes) -> Json:
    """Returns the decoder's config for a vision model's that has no vision part, and any other as it is."""
    seeing = [[entry["architecture"]] for entry in claims() if entry.get("projector")]
    if config.get("vision_config") or config.get("architectures") not in seeing:
        return config
    whole = Fields(config, CONFIG)
    whole_type = whole.text("model_type")
    # Qwen2-VL has its decoder's settings at the top.
    text = whole.section("text_config") if whole.has("text_config") else whole
    model_type = PLAIN_DECODERS.get(whole_type) or text.text("model_type", f"{whole_type}_text")
    if not (generator := generator_class(model_type)):
        return config
    notes.repaired(f"This {whole_type} model has no vision part, as after mlx-lm. It is read as a {generator}.")
    decoder = {key: config[key] for key in INHERITED if whole.has(key)}
    decoder |= {key: value for key, value in text.values.items() if value is not None or key not in decoder}
    if config.get("tie_word_embeddings"):
        decoder["tie_word_embeddings"] = True
    for key in filter(text.has, ROPE_SECTIONS):
        decoder[key] = _rope(text.section(key), is_plain=whole_type in PLAIN_DECODERS)
    return decoder | {"model_type": model_type, "architectures": [generator]}


def _rope(stated: Fields, *, is_plain: bool) -> Json:
    rope = dict(stated.values)
    # mlx-lm renames this key in Qwen3.5's config.
    if "type" in rope:
        rope.setdefault("rope_type", rope.pop("type"))
    if not is_plain:
        return rope
    rope = {key: value for key, value in rope.items() if not key.startswith("mrope_")}
    return rope | {"rope_type": "default"} if rope.get("rope_type") == "mrope" else rope

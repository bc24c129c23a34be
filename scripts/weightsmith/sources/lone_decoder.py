"""A vision model that has lost its vision part, as mlx-lm saves one, is read as its decoder. Runs on the host too."""

from collections.abc import Iterable

from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import claims, generator_class
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes

# They differ from these decoders only in the positions that they give a picture's tokens.
PLAIN_DECODERS = {"qwen2_vl": "qwen2", "qwen2_5_vl": "qwen2", "qwen3_vl": "qwen3", "qwen3_vl_moe": "qwen3_moe"}
ROPE_SECTIONS = ("rope_scaling", "rope_parameters")
# The whole model's config may state them for its decoder.
INHERITED = ("bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings")


def without_absent_vision(config: Json, tensor_names: Iterable[str]) -> Json:
    """Early releases of mlx-lm drop the vision part's tensors, and leave its config."""
    if all(name.startswith("language_model.") for name in tensor_names):
        return {key: value for key, value in config.items() if key != "vision_config"}
    return config


def decoder_config(config: Json, notes: Notes) -> Json:
    """Any other config comes back as it is."""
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

"""A model outside the families: its config is passed on, and only other people's code understands it.

foreign.jsonl lists the architectures that the pinned converters claim. `weightsmith lock llamacpp-source` writes it.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.config import CONFIG, MAX_VOCABULARY
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes

CLAIMS = Path(__file__).with_suffix(".jsonl")
DECODER_ENDINGS = ("ForCausalLM", "LMHeadModel")
WHAT_IS_CONVERTED = "Weightsmith converts text generators, with or without vision, and embedding models."
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
# They tell of the publisher's machine, name its code, or describe weights that are no longer so.
DROPPED_KEYS = ("auto_map", "_name_or_path", "transformers_version", "quantization_config", "dtype", "torch_dtype")


@dataclass(frozen=True)
class Foreign:
    config: Json
    vocab_size: int
    """0 where the config does not say."""
    context: int | None
    embeds: bool = False
    """It gives a text one vector, or as a reranker one score, and generates nothing."""

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def architecture(self) -> str:
        return str(self.config["architectures"][0])

    @property
    def sliding_window(self) -> int | None:
        """The window of its attention in some or all layers, if that is shorter than the context."""
        text = self.config.get("text_config") or self.config
        window, layers = text.get("sliding_window"), text.get("layer_types")
        if text.get("use_sliding_window") is False or (isinstance(layers, list) and "sliding_attention" not in layers):
            return None
        return window if type(window) is int and 0 < window < (self.context or 0) else None

    @property
    def has_vision(self) -> bool:
        return bool(self.config.get("vision_config"))

    @property
    def has_projector(self) -> bool:
        """Whether llama.cpp converts its vision part, and transformers can check that."""
        return self.has_vision and not self.embeds and bool(_claim(self.architecture).get("projector"))

    @property
    def upstream_formats(self) -> list[str]:
        """llama.cpp goes by the language model's own class, where the config names one."""
        inner = (self.config.get("text_config") or {}).get("architectures")
        nested = formats_claiming(str(inner[0])) if isinstance(inner, list) and inner else []
        claimed = {*formats_claiming(self.architecture), *{"gguf"}.intersection(nested)}
        return sorted(claimed & {"gguf"} if self.embeds else claimed)


@cache
def claims() -> list[Json]:
    """Each has an `architecture`, its `formats`, and the `model_types` for which transformers builds it.

    Some have a `projector` for images, and some are `headless`, so that they can only embed.
    """
    return [json.loads(line) for line in CLAIMS.read_text().splitlines()]


def _claim(architecture: str) -> Json:
    return next((entry for entry in claims() if entry["architecture"] == architecture), {})


def generator_class(model_type: str) -> str | None:
    """The class that generates text, and takes no images, for a model type that a converter claims."""
    generators = (entry for entry in claims() if not entry.get("headless") and not entry.get("projector"))
    return next((entry["architecture"] for entry in generators if model_type in entry["model_types"]), None)


def formats_claiming(architecture: str) -> list[str]:
    """The formats whose upstream converter says that it takes this architecture."""
    return list(_claim(architecture).get("formats", ()))


def with_plain_floats(value: Any) -> Any:
    """Infinity as transformers spells it, since JSON has none."""
    if isinstance(value, dict):
        return {key: with_plain_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_plain_floats(member) for member in value]
    return {"__float__": json.dumps(value)} if isinstance(value, float) and not math.isfinite(value) else value


def read_foreign(values: Json, notes: Notes, *, embeds: bool = False) -> Foreign:
    config = Fields(values, CONFIG)
    text = config.section("text_config") if config.has("text_config") else config
    if config.has("auto_map"):
        notes.repaired("The config names code of its own, which is not run.")
    mended = _mended(with_plain_floats(values)) | {"architectures": [_architecture(config, notes, embeds)]}
    context = next((text.size(key) for key in CONTEXT_KEYS if text.has(key)), None)
    if is_mxfp4(values):
        mended["quantization_config"] = values["quantization_config"]
    rows = text.size("vocab_size", most=MAX_VOCABULARY) if text.has("vocab_size") else 0
    return Foreign(mended, rows, context, embeds)


def is_mxfp4(config: Json) -> bool:
    """gpt-oss was trained in MXFP4, and transformers and llama.cpp both take its experts as they are."""
    stated = config.get("quantization_config")
    return config.get("model_type") == "gpt_oss" and isinstance(stated, dict) and stated.get("quant_method") == "mxfp4"


def _mended(config: Json) -> Json:
    kept = {key: value for key, value in sorted(config.items()) if key not in DROPPED_KEYS}
    if isinstance(scaling := kept.get("rope_scaling"), dict) and "type" in scaling:
        kept["rope_scaling"] = {"rope_type": scaling["type"]} | scaling
    return {k: _mended(v) if k.endswith("_config") and isinstance(v, dict) else v for k, v in kept.items()}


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

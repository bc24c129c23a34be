"""A decoder outside the families: its config is passed on, and only upstream's converters understand it.

foreign.jsonl lists the architectures that the pinned converters claim. A test holds it against them.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.config import CONFIG, MAX_VOCABULARY
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes

DECODER_ENDINGS = ("ForCausalLM", "LMHeadModel")
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
# They tell of the publisher's machine, name its code, or describe weights that are no longer so.
DROPPED_KEYS = ("auto_map", "_name_or_path", "transformers_version", "quantization_config", "dtype", "torch_dtype")


@dataclass(frozen=True)
class Foreign:
    config: Json
    vocab_size: int
    """0 where the config does not say."""
    context: int | None

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def architecture(self) -> str:
        return str(self.config["architectures"][0])

    @property
    def has_vision(self) -> bool:
        return bool(self.config.get("vision_config"))


@cache
def claims() -> list[Json]:
    """Each has an `architecture`, its `formats`, and the `model_types` for which transformers builds it."""
    return [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]


def formats_claiming(architecture: str) -> list[str]:
    """The formats whose upstream converter says that it takes this architecture."""
    return next((entry["formats"] for entry in claims() if entry["architecture"] == architecture), [])


def with_plain_floats(value: Any) -> Any:
    """Infinity as transformers spells it, since JSON has none."""
    if isinstance(value, dict):
        return {key: with_plain_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_plain_floats(member) for member in value]
    return {"__float__": json.dumps(value)} if isinstance(value, float) and not math.isfinite(value) else value


def read_foreign(values: Json, notes: Notes) -> Foreign:
    config = Fields(values, CONFIG)
    text = config.section("text_config") if config.has("text_config") else config
    if config.has("auto_map"):
        notes.repaired("The config names code of its own, which is not run.")
    mended = _mended(with_plain_floats(values)) | {"architectures": [_architecture(config, notes)]}
    context = next((text.size(key) for key in CONTEXT_KEYS if text.has(key)), None)
    return Foreign(mended, text.size("vocab_size", most=MAX_VOCABULARY) if text.has("vocab_size") else 0, context)


def _mended(config: Json) -> Json:
    kept = {key: value for key, value in sorted(config.items()) if key not in DROPPED_KEYS}
    if isinstance(scaling := kept.get("rope_scaling"), dict) and "type" in scaling:
        kept["rope_scaling"] = {"rope_type": scaling["type"]} | scaling
    return {k: _mended(v) if k.endswith("_config") and isinstance(v, dict) else v for k, v in kept.items()}


def _architecture(config: Fields, notes: Notes) -> str:
    model_type, listed = config.text("model_type"), config.values.get("architectures") or [""]
    if not isinstance(listed, list) or not isinstance(stated := listed[0], str):
        raise config.refusal("architectures", "a list of class names")
    usual = next((entry["architecture"] for entry in claims() if model_type in entry["model_types"]), None)
    is_claimed = bool(formats_claiming(stated))
    if usual and not is_claimed:
        notes.repaired(f"The class is {usual}, as transformers has it for `{model_type}`, and not {stated or 'none'}.")
        return str(usual)
    if config.flag("is_encoder_decoder", False) or not (is_claimed or stated.endswith(DECODER_ENDINGS)):
        raise UserError(
            f"{CONFIG}: `{model_type}` ({stated or 'with no `architectures`'}) is not known as a decoder. "
            "Use a causal language model."
        )
    return stated

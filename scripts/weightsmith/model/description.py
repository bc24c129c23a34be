"""What any model's config says, whatever its architecture. Needs no table and no numpy."""

import json
import math
from dataclasses import dataclass
from typing import Any

from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG

MAX_VOCABULARY = 1 << 22
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
# They tell of the publisher's machine, name its code, or describe weights that are no longer so.
DROPPED_KEYS = ("auto_map", "_name_or_path", "transformers_version", "quantization_config", "dtype", "torch_dtype")


@dataclass(frozen=True)
class Description:
    """Every model has one. A native family's `Spec` adds to it."""

    config: Json
    vocab_size: int
    """0 where the config does not say."""
    context: int | None
    sliding_window: int | None = None
    """The window of its attention in some or all layers, if that is shorter than the context."""
    embeds: bool = False
    """It gives a text one vector, or as a reranker one score, and generates nothing."""

    @property
    def model_type(self) -> str:
        """Returns transformers' key for the architecture, such as `qwen3`."""
        return str(self.config["model_type"])

    @property
    def architecture(self) -> str:
        """Returns the name of transformers' class, such as `Qwen3ForCausalLM`."""
        return str(self.config["architectures"][0])

    @property
    def parameters(self) -> int:
        """Returns the number of weights, or 0 where no family says which tensors the config leads to."""
        return 0

    @property
    def has_vision(self) -> bool:
        """Returns whether the config has a vision part. MiniCPM-V's is split off, and does not count."""
        return bool(self.config.get("vision_config"))


def describe(values: Json, *, embeds: bool = False, architecture: str | None = None) -> Description:
    """Returns the description of a config, which is kept but for the keys that must not be passed on.

    `architecture` replaces the class that it states.
    """
    config = Fields(values, CONFIG)
    text = config.section("text_config") if config.has("text_config") else config
    mended = _mended(with_plain_floats(values))
    if architecture is not None:
        mended["architectures"] = [architecture]
    if is_mxfp4(values):
        mended["quantization_config"] = values["quantization_config"]
    context = next((text.size(key) for key in CONTEXT_KEYS if text.has(key)), None)
    rows = text.size("vocab_size", most=MAX_VOCABULARY) if text.has("vocab_size") else 0
    return Description(mended, rows, context, _sliding_window(values.get("text_config") or values, context), embeds)


def _sliding_window(text: Json, context: int | None) -> int | None:
    window, layers = text.get("sliding_window"), text.get("layer_types")
    if text.get("use_sliding_window") is False or (isinstance(layers, list) and "sliding_attention" not in layers):
        return None
    return window if type(window) is int and 0 < window < (context or 0) else None


def with_plain_floats(value: Any) -> Any:
    """Returns a JSON value with infinity and NaN as transformers spells them, since JSON has neither."""
    if isinstance(value, dict):
        return {key: with_plain_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_plain_floats(member) for member in value]
    return {"__float__": json.dumps(value)} if isinstance(value, float) and not math.isfinite(value) else value


def is_mxfp4(config: Json) -> bool:
    """Returns whether this is gpt-oss with its experts still in MXFP4.

    gpt-oss was trained in MXFP4, and transformers and llama.cpp both take its experts as they are.
    """
    stated = config.get("quantization_config")
    return config.get("model_type") == "gpt_oss" and isinstance(stated, dict) and stated.get("quant_method") == "mxfp4"


def _mended(config: Json) -> Json:
    kept = {key: value for key, value in sorted(config.items()) if key not in DROPPED_KEYS}
    if isinstance(scaling := kept.get("rope_scaling"), dict) and "type" in scaling:
        kept["rope_scaling"] = {"rope_type": scaling["type"]} | scaling
    return {k: _mended(v) if k.endswith("_config") and isinstance(v, dict) else v for k, v in kept.items()}

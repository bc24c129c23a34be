"""The canonical checkpoint: the Hugging Face folder that every source becomes and every target reads."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.companions import (
    EMBEDDER_FILES,
    POOLING,
    POOLING_FLAGS,
    PROCESSOR_FILES,
    is_embedder,
    is_reranker,
)
from weightsmith.model.description import Description, describe
from weightsmith.model.names import CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG
from weightsmith.model.sampling import SETTINGS
from weightsmith.model.tensor_list import read_tensors
from weightsmith.model.tensors import DType, Tensor
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, ROLES, Tokenizer, merge_pairs
from weightsmith.model.vision import VisionSpec

DEQUANTIZED_FROM = "dequantized_from"
VISION_FOLDER = "vision"


@dataclass(frozen=True)
class Vision:
    spec: VisionSpec
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class AnyModel:
    spec: Description
    tensors: Mapping[str, Tensor]
    tokenizer: Tokenizer
    stop_ids: tuple[int, ...]
    sampling: Json
    """The publisher's generation settings, such as the temperature. model/sampling.py lists them."""
    dequantized_from: str | None = None
    """The types that the weights were once rounded to. Every artifact carries this mark."""
    vision: Vision | None = None
    companions: Mapping[str, Any] = field(default_factory=dict)
    """The content of a foreign model's processor files, or of an embedding model's, by their paths."""
    needs_float32: bool = False
    """Some weights hold a change that the type of the others would round away, so it is to be loaded in float32."""

    @property
    def dtype(self) -> DType:
        """Returns the type that most of the weights have."""
        return main_dtype(self.tensors)

    @property
    def has_vision(self) -> bool:
        """Returns whether it has a vision part, among its tensors or split off."""
        return self.spec.has_vision or self.vision is not None

    @property
    def embeds(self) -> bool:
        """Returns whether it is an embedding model or a reranker, and so generates nothing."""
        return is_embedder(self.companions)

    @property
    def ranks(self) -> bool:
        """Returns whether it is a reranker. One also `embeds`, since its score is pooled from its last token."""
        return is_reranker(self.companions)

    @property
    def pooling(self) -> str:
        """Returns how an embedding model or a reranker pools its tokens, as a key of `POOLING_TYPES`."""
        if self.ranks:
            return "rank"
        return next(name for name, flag in POOLING_FLAGS.items() if self.companions[POOLING][f"pooling_mode_{flag}"])

    @property
    def marks(self) -> dict[str, str]:
        """Returns the keys that tell in an artifact's config that the weights were once quantised."""
        return {DEQUANTIZED_FROM: self.dequantized_from} if self.dequantized_from else {}


def main_dtype(tensors: Mapping[str, Tensor]) -> DType:
    """Returns the type that holds the most values, not counting packed weights."""
    values: Counter[DType] = Counter()
    for name in sorted(tensors):
        # Packed weights are bytes.
        values[tensors[name].dtype] += tensors[name].size if tensors[name].dtype.kind != "u" else 0
    return values.most_common(1)[0][0]


def read_any_checkpoint(folder: Path) -> AnyModel:
    """Reads a canonical checkpoint of any architecture, with no table. It repairs and checks nothing."""
    settings = read_json(folder / CONFIG)
    generation = read_json(folder / GENERATION_CONFIG)
    stops = generation["eos_token_id"]
    # It is our own file, and checking one of this size takes longer than parsing it.
    definition, config = json.loads((folder / TOKENIZER).read_bytes()), read_json(folder / TOKENIZER_CONFIG)
    if "merges" in definition["model"]:
        definition["model"]["merges"] = merge_pairs(definition["model"]["merges"])
    special = {role: config[f"{role}_token"] for role in ROLES if f"{role}_token" in config}
    templates = named_templates(config.get("chat_template"))
    paths = {name: folder / name for name in (*PROCESSOR_FILES, *EMBEDDER_FILES)}
    companions = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    return AnyModel(
        spec=describe(settings, embeds=is_embedder(companions)),
        tensors=read_tensors(folder),
        tokenizer=Tokenizer(definition, special, templates, config.get("extra_special_tokens", {})),
        stop_ids=(stops,) if isinstance(stops, int) else tuple(stops or ()),
        sampling={name: value for name, value in generation.items() if name in SETTINGS},
        dequantized_from=settings.get(DEQUANTIZED_FROM),
        vision=read_vision(folder),
        companions=companions,
    )


def read_vision(folder: Path) -> Vision | None:
    """Reads MiniCPM-V's vision part from a checkpoint. Returns None for any other model."""
    if not (own := folder / VISION_FOLDER).is_dir():
        return None
    return Vision(VisionSpec(**read_json(own / CONFIG)), read_tensors(own))


def named_templates(setting: str | list[Json] | None) -> dict[str, str]:
    """Returns the `chat_template` of a tokenizer's config by name, whether it is one text or a list."""
    if isinstance(setting, str):
        return {DEFAULT_TEMPLATE: setting}
    return {entry["name"]: entry["template"] for entry in setting or []}

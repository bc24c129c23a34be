"""The canonical checkpoint: the Hugging Face folder that every source becomes and every target reads."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import Progress
from weightsmith.model.companions import (
    EMBEDDER_FILES,
    MODULES,
    POOLING,
    POOLING_FLAGS,
    PROCESSOR_FILES,
    has_processor,
    is_embedder,
    is_reranker,
)
from weightsmith.model.config import CONFIG, read_spec, spec_config
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import Foreign, read_foreign
from weightsmith.model.notes import Notes
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.sampling import SETTINGS
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import INFINITY_BITS, Array, DType, Tensor, all_finite, encoded_blocks
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, ROLES, Tokenizer, merge_pairs
from weightsmith.model.vision import VisionSpec

SHARD_BYTES = 4_000_000_000
GENERATION_CONFIG = "generation_config.json"
DEQUANTIZED_FROM = "dequantized_from"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
VISION_FOLDER = "vision"


@dataclass(frozen=True)
class Vision:
    spec: VisionSpec
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class AnyModel:
    spec: Spec | Foreign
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
        return main_dtype(self.tensors)

    @property
    def has_vision(self) -> bool:
        """A foreign model keeps its own among its tensors."""
        return self.spec.has_vision if isinstance(self.spec, Foreign) else self.vision is not None

    @property
    def has_projector(self) -> bool:
        """Whether a GGUF can have its vision part."""
        if isinstance(self.spec, Foreign):
            return self.spec.has_projector and has_processor(self.companions)
        return self.has_vision

    @property
    def embeds(self) -> bool:
        return is_embedder(self.companions)

    @property
    def ranks(self) -> bool:
        """A reranker also `embeds`: its score is pooled from its last token."""
        return is_reranker(self.companions)

    @property
    def pooling(self) -> str:
        """Of an embedding model or a reranker."""
        if self.ranks:
            return "rank"
        return next(name for name, flag in POOLING_FLAGS.items() if self.companions[POOLING][f"pooling_mode_{flag}"])

    @property
    def marks(self) -> dict[str, str]:
        return {DEQUANTIZED_FROM: self.dequantized_from} if self.dequantized_from else {}


@dataclass(frozen=True)
class Model(AnyModel):
    """One of the families."""

    spec: Spec


def main_dtype(tensors: Mapping[str, Tensor]) -> DType:
    values: Counter[DType] = Counter()
    for name in sorted(tensors):
        # Packed weights are bytes.
        values[tensors[name].dtype] += tensors[name].size if tensors[name].dtype.kind != "u" else 0
    return values.most_common(1)[0][0]


def write_checkpoint(model: AnyModel, folder: Path, threads: int) -> None:
    _write_weights(model.tensors, folder, threads)
    ids = {
        "bos_token_id": model.tokenizer.role_id("bos"),
        "eos_token_id": model.stop_ids[0] if len(model.stop_ids) == 1 else list(model.stop_ids) or None,
        "pad_token_id": model.tokenizer.role_id("pad"),
    }
    dtype = "float32" if model.needs_float32 else model.dtype.name
    if isinstance(model.spec, Foreign):
        config = _without_stale_stops(model.spec.config, model.stop_ids)
        write_json(folder / CONFIG, config | {"dtype": dtype, "torch_dtype": dtype} | model.marks)
    else:
        write_json(folder / CONFIG, spec_config(model.spec, dtype) | ids | model.marks)
    write_json(folder / GENERATION_CONFIG, ids | dict(sorted(model.sampling.items())))
    _write_tokenizer(model.tokenizer, model.spec.context, folder)
    for name, content in model.companions.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_json(folder / name, content)
    if has_processor(model.companions) and (template := model.tokenizer.chat_templates.get(DEFAULT_TEMPLATE)):
        # A processor does not look in the tokenizer's config.
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    if model.vision:
        # In a folder of its own, so that the rest is a language model like any other.
        (folder / VISION_FOLDER).mkdir()
        write_json(folder / VISION_FOLDER / CONFIG, asdict(model.vision.spec))
        _write_weights(model.vision.tensors, folder / VISION_FOLDER, threads)


def _without_stale_stops(config: Json, stop_ids: tuple[int, ...]) -> Json:
    """Corrects a passed-on config's stop ids, since upstream's converters read them from there."""
    mended = dict(config)
    if not set(Fields(config, CONFIG).ids("eos_token_id")) <= set(stop_ids):
        mended["eos_token_id"] = next(iter(stop_ids), None)
    if isinstance(text := config.get("text_config"), dict):
        mended["text_config"] = _without_stale_stops(text, stop_ids)
    return mended


def _write_weights(tensors: Mapping[str, Tensor], folder: Path, threads: int) -> None:
    total = sum(tensor.nbytes for tensor in tensors.values())
    progress = Progress("writing the checkpoint", total)

    def blocks(tensor: Tensor) -> Iterator[Array]:
        for block in encoded_blocks(tensor, partial(_refuse_non_finite, tensor), threads):
            progress.advance(block.nbytes)
            yield block

    shards = _shards(tensors)
    if len(shards) == 1:
        write_safetensors(folder / "model.safetensors", shards[0], blocks, cached=True)
        return
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file_name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_safetensors(folder / file_name, shard, blocks, cached=True)
        weight_map |= dict.fromkeys(shard, file_name)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)


def _refuse_non_finite(tensor: Tensor, block: Array) -> Array:
    if block.dtype in INFINITY_BITS and not all_finite(block):
        raise UserError(
            f"{tensor.origin} holds NaN or infinity. The file is damaged or its training diverged: "
            "download it again, or use an earlier checkpoint."
        )
    return block


def _shards(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    shards: list[dict[str, Tensor]] = [{}]
    used = 0
    for name, tensor in sorted(tensors.items()):
        if used and used + tensor.nbytes > SHARD_BYTES:
            shards.append({})
            used = 0
        shards[-1][name] = tensor
        used += tensor.nbytes
    return shards


def _write_tokenizer(tokenizer: Tokenizer, context: int | None, folder: Path) -> None:
    bpe = dict(tokenizer.definition["model"])
    # Every version of `tokenizers` reads this form, but it can't hold a token with a space.
    if tokenizer.kind == "BPE" and not any(" " in left or " " in right for left, right in bpe["merges"]):
        bpe["merges"] = [" ".join(pair) for pair in bpe["merges"]]
    text = json.dumps(tokenizer.definition | {"model": bpe}, ensure_ascii=False, separators=(",", ":"))
    (folder / TOKENIZER).write_text(text, encoding="utf-8")
    config: Json = {
        # Any other class rebuilds the pipeline by its own rules, and so may change token ids.
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{f"{role}_token": tokenizer.special[role] for role in ROLES if role in tokenizer.special},
        **({"extra_special_tokens": dict(sorted(tokenizer.named.items()))} if tokenizer.named else {}),
        **({"model_max_length": context} if context else {}),
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    templates = tokenizer.chat_templates
    if templates.keys() == {DEFAULT_TEMPLATE}:
        config["chat_template"] = templates[DEFAULT_TEMPLATE]
    elif templates:
        config["chat_template"] = [{"name": name, "template": templates[name]} for name in sorted(templates)]
    write_json(folder / TOKENIZER_CONFIG, config)


def read_checkpoint(folder: Path) -> Model:
    model = read_any_checkpoint(folder)
    if not isinstance(model, Model):
        raise UserError(
            f"This needs a model of a natively supported architecture, and `{model.spec.model_type}` is not one."
        )
    return model


def read_any_checkpoint(folder: Path) -> AnyModel:
    """Reads what `write_checkpoint` wrote, and so repairs and checks nothing."""
    settings = read_json(folder / CONFIG)
    stored = _read_weights(folder)
    generation = read_json(folder / GENERATION_CONFIG)
    stops = generation["eos_token_id"]
    # It is our own file, and checking one of this size takes longer than parsing it.
    definition, config = json.loads((folder / TOKENIZER).read_bytes()), read_json(folder / TOKENIZER_CONFIG)
    if "merges" in definition["model"]:
        definition["model"]["merges"] = merge_pairs(definition["model"]["merges"])
    special = {role: config[f"{role}_token"] for role in ROLES if f"{role}_token" in config}
    rest = (
        Tokenizer(
            definition, special, named_templates(config.get("chat_template")), config.get("extra_special_tokens", {})
        ),
        (stops,) if isinstance(stops, int) else tuple(stops or ()),
        {name: value for name, value in generation.items() if name in SETTINGS},
        settings.get(DEQUANTIZED_FROM),
        read_vision(folder),
    )
    if not has_family(folder):
        paths = {name: folder / name for name in (*PROCESSOR_FILES, *EMBEDDER_FILES)}
        companions = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
        return AnyModel(read_foreign(settings, Notes(), embeds=is_embedder(companions)), stored, *rest, companions)
    spec = read_spec(settings, Notes())
    return Model(spec, {name: stored[name] for name in spec.shapes()}, *rest)


def has_family(folder: Path) -> bool:
    return read_json(folder / CONFIG)["model_type"] in BY_MODEL_TYPE and not (folder / MODULES).exists()


def read_vision(folder: Path) -> Vision | None:
    if not (own := folder / VISION_FOLDER).is_dir():
        return None
    return Vision(VisionSpec(**read_json(own / CONFIG)), _read_weights(own))


def _read_weights(folder: Path) -> dict[str, Tensor]:
    return {name: t for path in sorted(folder.glob("*.safetensors")) for name, t in read_safetensors(path).items()}


def named_templates(setting: str | list[Json] | None) -> dict[str, str]:
    if isinstance(setting, str):
        return {DEFAULT_TEMPLATE: setting}
    return {entry["name"]: entry["template"] for entry in setting or []}

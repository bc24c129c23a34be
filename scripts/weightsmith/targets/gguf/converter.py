"""Runs llama.cpp's converter on the canonical checkpoint, with our tokenizer and what it needs to be told."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gguf
import torch
from conversion import MmprojModel, ModelBase, ModelType, TextModel, get_model_architecture, get_model_class

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.companions import POOLING_TYPES
from weightsmith.model.description import is_mxfp4
from weightsmith.model.gguf.names import MXFP4_EXPERTS_KEY
from weightsmith.targets.gguf.bare_decoder import add_needed_head, as_generator
from weightsmith.targets.gguf.container import TYPES
from weightsmith.targets.gguf.description import add_origin, name_of
from weightsmith.targets.gguf.encoder_vocabulary import add_encoder_vocabulary
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.pipeline import recognise
from weightsmith.targets.gguf.reranker import add_rerank_prompt, as_reranker
from weightsmith.targets.gguf.sampling import add_sampling
from weightsmith.targets.gguf.settings import end_context_at_window
from weightsmith.targets.gguf.vocabulary import add_vocabulary
from weightsmith.targets.upstream import older_spellings

# llama.cpp has a tokenizer for each of these alone, and its tool calls rest on the token types.
OWN_VOCABULARIES = ("gemma4",)
NEMOTRON_LETTERS = {"mamba": "M", "linear_attention": "M", "attention": "*", "full_attention": "*", "mlp": "-"}
# transformers 5 saves these without the level that their publishers have, and the converter needs it.
NESTED_TOWERS = ("siglip_vision_model", "clip_vision_model")
FLAT_TOWER = re.compile(r"vision_tower\.(?!vision_model\.)")
LAYER = re.compile(r"layers\.(\d+)\.")


class Converter:
    def __init__(self, checkpoint: Path, model: AnyModel, params: Json) -> None:
        self._checkpoint, self._model, self._params = checkpoint, model, params
        self._read: set[tuple[Path, int]] = set()
        self.shortened_context: int | None = None
        self.left_out_mtp = False
        logging.basicConfig(level=logging.INFO)

    def write_model(self, path: Path, kind: str) -> None:
        original = TextModel.prepare_metadata

        def prepare_metadata(converter: Any, vocab_only: bool) -> None:
            own = converter.set_vocab
            with patch.object(converter, "set_vocab", lambda: self._set_vocabulary(converter, own)):
                original(converter, vocab_only)
            self._add_keys(converter, kind)

        # The converter may compute with the weights, so only float32 is sure to lose nothing.
        with patch.object(TextModel, "prepare_metadata", prepare_metadata), _widening(kind == LOSSLESS):
            self._write(ModelType.TEXT, path, "f32" if kind == LOSSLESS else kind)

    def write_projector(self, path: Path, kind: str) -> None:
        original = MmprojModel.filter_tensors
        tower = self._model.spec.config["vision_config"].get("model_type")

        def filter_tensors(item: tuple[str, Any]) -> Any:
            name, load = item
            # Pixtral's projector needs one row of this, which the converter's own filter would drop.
            if tower == "pixtral" and name.endswith("embed_tokens.weight"):
                return item
            return original(
                (FLAT_TOWER.sub("vision_tower.vision_model.", name) if tower in NESTED_TOWERS else name, load)
            )

        with patch.object(MmprojModel, "filter_tensors", staticmethod(filter_tensors)):
            self._write(ModelType.MMPROJ, path, kind)

    def unread(self) -> list[str]:
        """The tensors whose values reached no file."""
        files = (gguf.utility.SafetensorsLocal(path).tensors for path in self._checkpoint.glob("*.safetensors"))
        return sorted(name for file in files for name, tensor in file.items() if _place(tensor) not in self._read)

    def _write(self, part: Any, path: Path, kind: str) -> None:
        load_settings, read_bytes = ModelBase.load_hparams, gguf.utility.LocalTensor.mmap_bytes

        def settings(*arguments: Any, **options: Any) -> Json:
            config: Json = load_settings(*arguments, **options)
            if self._model.embeds:
                config = as_generator(config)
            return _dense_again(config) | older_spellings(config)

        def read(tensor: Any) -> Any:
            self._read.add(_place(tensor))
            return read_bytes(tensor)

        with (
            torch.inference_mode(),
            patch.object(ModelBase, "load_hparams", staticmethod(settings)),
            patch.object(gguf.utility.LocalTensor, "mmap_bytes", read),
        ):
            config = settings(self._checkpoint, False)
            writer = get_model_class(get_model_architecture(config, part), mmproj=part == ModelType.MMPROJ)
            name = name_of(self._model, self._params, self._model.spec.model_type)
            can_leave_out, has_mtp = writer.supports_mtp_export, self._has_draft_layers(config)
            self.left_out_mtp |= can_leave_out and has_mtp and not self._params.get("mtp")
            with (
                patch.object(writer, "no_mtp", can_leave_out and not (has_mtp and self._params.get("mtp"))),
                # Only recent runtimes load the matrices that it would merge. All load them apart.
                patch.object(writer, "_SHARED_INPUT_MERGES", (), create=True),
                as_reranker(writer, self._model) if self._model.ranks else nullcontext(),
            ):
                converter = writer(self._checkpoint, TYPES[kind][1], path, model_name=name)
                if self._model.embeds:
                    add_needed_head(converter)
                converter.write()

    def _has_draft_layers(self, config: Json) -> bool:
        """transformers saves a fine-tune without its multi-token prediction, and leaves that in the config."""
        layers = (config.get("text_config") or config).get("num_hidden_layers")
        numbers = [int(found[1]) for name in self._model.tensors if (found := LAYER.search(name))]
        return any("mtp" in name or "nextn" in name for name in self._model.tensors) or layers in numbers

    def _set_vocabulary(self, converter: Any, own: Any) -> None:
        model, writer = self._model, converter.gguf_writer
        # Some converters cut off the rows that have no token.
        rows = writer.tensors[0]["token_embd.weight"].shape[0]
        if model.tokenizer.kind != "BPE":
            add_encoder_vocabulary(writer, model.tokenizer, rows)
        elif (_is_common(model) and writer.arch not in OWN_VOCABULARIES) or not _succeeds(own):
            add_vocabulary(writer, model, rows)
        elif types := writer.kv_data[0].get(gguf.Keys.Tokenizer.TOKEN_TYPE):
            # The converter may know an added token only by a role in the source's config, which ours does not keep.
            for id_, token in model.tokenizer.added().items():
                if id_ < len(types.value) and types.value[id_] == gguf.TokenType.NORMAL:
                    types.value[id_] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED

    def _add_keys(self, converter: Any, kind: str) -> None:
        model, writer = self._model, converter.gguf_writer
        add_origin(writer, model, self._params)
        add_sampling(writer, model)
        self.shortened_context = end_context_at_window(writer, model.spec.sliding_window)
        if model.embeds:
            writer.add_pooling_type(gguf.PoolingType(POOLING_TYPES[model.pooling]))
        if writer.arch in ("qwen3vl", "qwen3vlmoe"):
            _rotate_every_dimension(writer)
        if writer.arch.startswith("nemotron_h"):
            _state_rms_epsilon(writer)
        if model.ranks:
            add_rerank_prompt(writer, model)
        if writer.arch.endswith("bert") or "token_types.weight" in writer.tensors[0]:
            writer.add_token_type_count(converter.hparams.get("type_vocab_size", 1))
        if kind == LOSSLESS and is_mxfp4(model.spec.config):
            writer.add_bool(MXFP4_EXPERTS_KEY, True)


def _state_rms_epsilon(writer: gguf.GGUFWriter) -> None:
    """For Nemotron-H the converter may write only a LayerNorm's, and older runtimes read only an RMSNorm's."""
    keys, names = writer.kv_data[0], gguf.Keys.Attention
    if names.LAYERNORM_RMS_EPS.format(arch=writer.arch) not in keys:
        writer.add_layer_norm_rms_eps(keys[names.LAYERNORM_EPS.format(arch=writer.arch)].value)


def _rotate_every_dimension(writer: gguf.GGUFWriter) -> None:
    """Deals Qwen3-VL's rotary dimensions evenly to time, height and width.

    With the source's sections of 24, 20 and 20, llama.cpp leaves the two slowest unrotated, where transformers gives
    them to time. In a text all three positions are equal, and within a picture these two hardly turn.
    """
    sections = writer.kv_data[0][gguf.Keys.Rope.DIMENSION_SECTIONS.format(arch=writer.arch)]
    sections.value = [len(range(first, sum(sections.value), 3)) for first in range(3)] + [0]


def _dense_again(config: Json) -> Json:
    """transformers fills in experts for a Nemotron-H that has none, and the converter would believe that."""
    layers = config.get("layers_block_type") or ["moe"]
    if config.get("model_type") != "nemotron_h" or "moe" in layers:
        return config
    pattern = "".join(NEMOTRON_LETTERS[layer] for layer in layers)
    kept = {key: value for key, value in config.items() if "expert" not in key and not key.endswith("_group")}
    return kept | {"hybrid_override_pattern": pattern}


def _place(tensor: Any) -> tuple[Path, int]:
    return tensor.data_range.filename, tensor.data_range.offset


@contextmanager
def _widening(is_wanted: bool) -> Iterator[None]:
    """The converter leaves MXFP4 as it is, and with that llama.cpp rounds the activations too."""
    original = gguf.GGUFWriter.add_tensor

    def add_tensor(writer: Any, name: str, values: Any, *shape: Any, raw_dtype: Any = None, **options: Any) -> None:
        if is_wanted and raw_dtype == gguf.GGMLQuantizationType.MXFP4:
            values, raw_dtype = gguf.dequantize(values, raw_dtype), gguf.GGMLQuantizationType.F32
        original(writer, name, values, *shape, raw_dtype=raw_dtype, **options)  # type: ignore[misc]

    with patch.object(gguf.GGUFWriter, "add_tensor", add_tensor):
        yield


def _is_common(model: AnyModel) -> bool:
    """The converter goes by a fingerprint, which an added token or a missing BOS changes, so we write these."""
    try:
        recognise(model.tokenizer, only_common=True)
    except UserError:
        return False
    return True


def _succeeds(set_vocabulary: Any) -> bool:
    try:
        set_vocabulary()
    except NotImplementedError:
        return False
    return True

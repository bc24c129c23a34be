"""Runs llama.cpp's converter on the canonical checkpoint, with our tokenizer and what it needs to be told."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from conversion import MmprojModel, ModelBase, ModelType, TextModel, get_model_architecture, get_model_class
from conversion.base import LazyTorchTensor

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.companions import POOLING_TYPES
from weightsmith.model.description import is_mxfp4
from weightsmith.model.gguf.names import MXFP4_EXPERTS_KEY
from weightsmith.model.tensor_list import read_list
from weightsmith.model.tensors import Array
from weightsmith.targets.gguf.container import TYPES
from weightsmith.targets.gguf.description import add_origin, name_of
from weightsmith.targets.gguf.embedders import add_needed_head, add_rerank_prompt, as_generator, as_reranker
from weightsmith.targets.gguf.encoder_vocabulary import add_encoder_vocabulary
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.pipeline import recognise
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


StandIns = Mapping[str, Callable[[], Array]]
"""Makers of float32 values that take the place of the checkpoint's, by the tensors' names."""

# The converter reads the config in many places, and each asks this hook first.
_CONFIGS: dict[Path, Json] = {}
ModelBase.register_hparams_loader(_CONFIGS.__contains__)(lambda folder: deepcopy(_CONFIGS[folder]))
_open_file, _file_names = gguf.utility.SafetensorsLocal, ModelBase.get_model_part_names


def _open_listed(path: Path) -> Any:
    """Opens a safetensors file for the converter. An unwritten one has its tensors where the list says."""
    if (places := read_list(path.parent).get(path.name)) is None:
        return _open_file(path)
    files = {each: _open_file(each).tensors for each in {place.path for place in places.values()}}
    return nullcontext({name: files[place.path][place.name] for name, place in places.items()})


def _listed_names(folder: Path, prefix: str, suffix: str) -> list[str]:
    listed = [name for name in read_list(folder) if name.startswith(prefix) and name.endswith(suffix)]
    return listed or list(_file_names(folder, prefix, suffix))


# It only ever maps ranges of a file, so it needs no copy of the checkpoint.
gguf.utility.SafetensorsLocal = _open_listed  # type: ignore[misc, assignment]
ModelBase.get_model_part_names = staticmethod(_listed_names)


@dataclass(frozen=True)
class Output:
    """A tensor as the converter would write it into a float32 file."""

    shape: tuple[int, ...]
    is_float32: bool
    """It leaves whole numbers and MXFP4 blocks as they are."""
    values: Callable[[], Array]


class Converter:
    def __init__(self, checkpoint: Path, model: AnyModel, params: Json) -> None:
        self._checkpoint, self._model, self._params = checkpoint, model, params
        self.read: list[str] = []
        """The checkpoint's tensors whose values have been loaded, in that order."""
        self.shortened_context: int | None = None
        self.left_out_mtp = False
        _CONFIGS.pop(checkpoint, None)
        config = ModelBase.load_hparams(checkpoint, False)
        config = as_generator(config) if model.embeds else config
        _CONFIGS[checkpoint] = _dense_again(config) | older_spellings(config)

    def write_model(self, path: Path, kind: str) -> None:
        """Writes the language model in one of the converter's own types."""
        self._write(self._for_text(path, kind, lambda tensors: None))

    def write_lossless(self, path: Path, narrow: Mapping[str, str]) -> None:
        """Writes the language model in float32, but for the tensors to which `narrow` gives a kind, such as `bf16`."""
        converter = self._for_text(path, LOSSLESS, _decode_mxfp4)
        theirs, types = converter.tensor_force_quant, {name: TYPES[kind][0] for name, kind in narrow.items()}

        def choose_type(name: str, new_name: str, *rest: Any) -> Any:
            # A type that the architecture insists on stays. False and True leave the choice open, and F32 is 0.
            forced = theirs(name, new_name, *rest)
            return types.get(new_name, forced) if isinstance(forced, bool) else forced

        converter.tensor_force_quant = choose_type
        self._write(converter)

    def write_computed(self, path: Path, leave_out: Collection[str]) -> None:
        """Writes the lossless file without the tensors named, and with any MXFP4 as it is."""

        def drop(tensors: dict[str, Any]) -> None:
            for name in leave_out:
                del tensors[name]

        self._write(self._for_text(path, LOSSLESS, drop))

    def write_projector(self, path: Path, kind: str) -> None:
        """Writes the vision part."""
        tower = self._model.spec.config["vision_config"].get("model_type")

        class Projector(MmprojModel):  # type: ignore[misc]
            model_arch = gguf.MODEL_ARCH.MMPROJ

            @classmethod
            def filter_tensors(cls, item: tuple[str, Any]) -> Any:
                name, load = item
                # Pixtral's projector needs one row of this, which the converter's own filter would drop.
                if tower == "pixtral" and name.endswith("embed_tokens.weight"):
                    return item
                nested = FLAT_TOWER.sub("vision_tower.vision_model.", name) if tower in NESTED_TOWERS else name
                return super().filter_tensors((nested, load))

        self._write(self._instance(ModelType.MMPROJ, Projector, path, kind, {}))

    def outputs(self, stand_ins: StandIns | None = None) -> dict[str, Output]:
        """Returns the language model's tensors by their GGUF names. Each is worked out only when it is asked for."""

        def values(tensor: Any) -> Array:
            with torch.inference_mode():
                array: Array = gguf.LazyNumpyTensor.to_eager(tensor)
            return array

        with torch.inference_mode():
            converter = self._for_text(Path("unwritten.gguf"), LOSSLESS, lambda tensors: None, stand_ins)
            converter.prepare_tensors()
        tensors = converter.gguf_writer.tensors.pop()
        return {
            name: Output(
                tuple(map(int, each.shape)),
                each.dtype == gguf.GGMLQuantizationType.F32 and not isinstance(each.tensor, gguf.LazyChunkedTensor),  # type: ignore[attr-defined]
                partial(values, each.tensor),
            )
            for name, each in tensors.items()
        }

    def unread(self) -> list[str]:
        """Returns the names of the tensors whose values reached no file."""
        return sorted(self._model.tensors.keys() - self.read)

    def _write(self, converter: Any) -> None:
        logging.basicConfig(level=logging.INFO)
        with torch.inference_mode():
            converter.write()

    def _for_text(
        self, path: Path, kind: str, finish: Callable[[dict[str, Any]], None], stand_ins: StandIns | None = None
    ) -> Any:
        """`finish` gets the writer's tensors, once all the keys are set."""
        ours = self

        class Text(TextModel):  # type: ignore[misc]
            model_arch = gguf.MODEL_ARCH.LLAMA

            def prepare_metadata(self, vocab_only: bool) -> None:
                self.set_vocab: Callable[[], None] = partial(ours._set_vocabulary, self, self.set_vocab)
                super().prepare_metadata(vocab_only)
                ours._add_keys(self, kind)
                finish(self.gguf_writer.tensors[0])

        # The converter may compute with the weights, so only float32 is sure to lose nothing.
        return self._instance(ModelType.TEXT, Text, path, "f32" if kind == LOSSLESS else kind, stand_ins or {})

    def _instance(self, part: Any, base: type, path: Path, kind: str, stand_ins: StandIns) -> Any:
        """Makes the architecture's converter, with `base` between it and the class that all converters share."""
        config, ours = _CONFIGS[self._checkpoint], self
        theirs = get_model_class(get_model_architecture(config, part), mmproj=part == ModelType.MMPROJ)
        has_mtp, keeps_mtp = self._has_draft_layers(config), self._params.get("mtp")
        self.left_out_mtp |= theirs.supports_mtp_export and has_mtp and not keeps_mtp
        leaves_out_mtp = theirs.supports_mtp_export and not (has_mtp and keeps_mtp)
        name = name_of(self._model, self._params, self._model.spec.model_type)
        # Mistral 3's only chooses another converter, and hands all its work to that.
        if "impl" in theirs.__annotations__:
            theirs = type(theirs(self._checkpoint, TYPES[kind][1], path).impl)

        class Watched(theirs, base):  # type: ignore[misc, valid-type]
            model_arch = theirs.model_arch
            no_mtp = leaves_out_mtp
            # Only recent runtimes load the matrices that it would merge. All load them apart.
            _SHARED_INPUT_MERGES = ()

            @classmethod
            def filter_tensors(cls, item: tuple[str, Any]) -> Any:
                name, load = item
                return super().filter_tensors((name, lambda: ours._watched(name, load(), stand_ins.get(name))))

        kind_of_converter = as_reranker(Watched, self._model) if self._model.ranks else Watched
        converter = kind_of_converter(self._checkpoint, TYPES[kind][1], path, model_name=name)
        if self._model.embeds:
            add_needed_head(converter)
        return converter

    def _watched(self, name: str, tensor: Any, stand_in: Callable[[], Array] | None) -> Any:
        """Returns a lazy tensor that notes when it is loaded, or one with the stand-in's values."""

        def load(values: Any) -> Any:
            self.read.append(name)
            return values

        meta = LazyTorchTensor.meta_with_dtype_and_shape(torch.float32 if stand_in else tensor.dtype, tensor.shape)
        if stand_in:
            return LazyTorchTensor(meta=meta, func=lambda: torch.from_numpy(stand_in()).reshape(meta.shape))
        return LazyTorchTensor(meta=meta, args=(tensor,), func=load)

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


def _decode_mxfp4(tensors: dict[str, Any]) -> None:
    """Stores MXFP4 blocks as bfloat16, which holds them exactly. llama-quantize takes no quantised tensor."""
    bfloat16 = gguf.GGMLQuantizationType.BF16
    for each in tensors.values():
        if each.dtype == gguf.GGMLQuantizationType.MXFP4:
            each.tensor, each.dtype = gguf.quantize(gguf.dequantize(each.tensor, each.dtype), bfloat16), bfloat16
            each.nbytes = each.tensor.nbytes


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

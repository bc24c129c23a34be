"""The other ways in which llama.cpp's converter lays out the same model, by its version or its flags."""

import re
from dataclasses import replace

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.formats.gguf.tensors import in_shapes_of
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.converted import Converted
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.slices import stacked
from weightsmith.model.tensors import F32, Array, Tensor, widened

LAYER_TENSOR = re.compile(r"blk\.(\d+)\.(\w+)\.(weight|bias)")
LAYER = re.compile(r"blk\.(\d+)\.")
# Matrices that read one input may be stored as one, with the rows of these in this order.
MERGES = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
DRAFT_LAYERS = "nextn_predict_layers"


def as_laid_out_in(file: GgufFile, converted: Converted, model: AnyModel) -> Converted:
    """Returns the keys and tensors that a faithful file has, if it has this file's layout."""
    converted = _without_draft_layers(converted, file.metadata)
    tensors = dict(converted.tensors)
    # Some converters write a tied head out.
    if HEAD in file.tensors:
        tensors.setdefault(HEAD, tensors[EMBEDDING])
    for name in file.tensors:
        if name not in tensors and (found := LAYER_TENSOR.fullmatch(name)) and found[2] in MERGES:
            parts = [f"blk.{found[1]}.{part}.{found[3]}" for part in MERGES[found[2]]]
            if all(part in tensors for part in parts):
                tensors[name] = _merged([tensors.pop(part) for part in parts])
    metadata = _without_repairs(converted.metadata, file.metadata, model)
    return replace(converted, metadata=metadata, tensors=in_shapes_of(file, tensors))


def _merged(parts: list[Tensor]) -> Tensor:
    if len(parts[0].shape) < 3:
        return stacked(parts)

    def read(start: int, stop: int) -> Array:
        return np.concatenate([widened(part.read(start, stop)) for part in parts], axis=1)

    experts, _, width = parts[0].shape
    return Tensor((experts, sum(part.shape[1] for part in parts), width), F32, read, parts[0].origin)


def _without_draft_layers(converted: Converted, stated: Json) -> Converted:
    """Leaves out the layers for multi-token prediction if the file has none. They change no answer."""
    own = f"{converted.metadata['general.architecture']}."
    if stated.get(own + DRAFT_LAYERS) or not converted.metadata.get(own + DRAFT_LAYERS):
        return converted
    blocks = converted.metadata[f"{own}block_count"]
    kept = blocks - converted.metadata[own + DRAFT_LAYERS]
    metadata = {
        key: value[:kept] if key.startswith(own) and _is_by_layer(value, blocks, stated.get(key), kept) else value
        for key, value in converted.metadata.items()
    }
    tensors = {
        name: tensor
        for name, tensor in converted.tensors.items()
        if not (layer := LAYER.match(name)) or int(layer[1]) < kept
    }
    return replace(converted, metadata=metadata | {f"{own}block_count": kept, own + DRAFT_LAYERS: 0}, tensors=tensors)


def _is_by_layer(value: object, blocks: int, stated: object, kept: int) -> bool:
    return isinstance(value, list) and isinstance(stated, list) and (len(value), len(stated)) == (blocks, kept)


def _without_repairs(wanted: Json, stated: Json, model: AnyModel) -> Json:
    """Where we change a key to suit llama.cpp, a file may as well have the source's own value."""
    own, wanted = f"{wanted['general.architecture']}.", dict(wanted)
    text = model.spec.config.get("text_config") or model.spec.config
    sections = (text.get("rope_parameters") or text.get("rope_scaling") or {}).get("mrope_section", [])
    originals: Json = {"rope.dimension_sections": [*sections, 0, 0, 0, 0][:4] if sections else None}
    if wanted.get(f"{own}context_length") == model.spec.sliding_window:
        originals["context_length"] = model.spec.context
    for key, value in originals.items():
        if value and stated.get(own + key) == value and own + key in wanted:
            wanted[own + key] = value
    # We state Nemotron-H's epsilon under both its keys.
    rms, plain = (f"{own}attention.layer_norm{kind}_epsilon" for kind in ("_rms", ""))
    if own.startswith("nemotron_h") and rms not in stated and wanted.get(rms) == wanted.get(plain):
        wanted.pop(rms, None)
    return wanted

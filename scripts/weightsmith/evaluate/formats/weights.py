"""An artifact's weights as its runtime will compute with them, under transformers' names."""

from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.formats.edgellm.reader import read_export
from weightsmith.evaluate.formats.mlc.settings import transformers_config
from weightsmith.evaluate.formats.mlc.tensors import read_tensors
from weightsmith.evaluate.formats.onnx.reader import GraphFile
from weightsmith.evaluate.formats.trtllm.reader import as_built, read_trtllm
from weightsmith.model.native import Model
from weightsmith.model.slices import fused
from weightsmith.model.tensors import Tensor


def decoded_weights(format_name: str, folder: Path, model: Model) -> Mapping[str, Tensor]:
    if format_name == "edgellm":
        # Some vectors have no name in the export.
        return {**model.tensors, **{name: stored.tensor for name, stored in read_export(folder, model.spec).items()}}
    if format_name == "trtllm":
        stated = read_json(folder / "config.json")
        weights = as_built(read_trtllm(folder, stated).tensors, stated)
    elif format_name == "mlc":
        config = transformers_config(read_json(folder / "mlc-chat-config.json"), model.spec.context)
        weights = {name: stored.tensor for name, stored in read_tensors(folder, config).items()}
    else:
        entries = GraphFile(folder / "model.onnx").tensors(model.spec.unfused().shapes())
        weights = {name: stored.tensor for name, stored in entries.items()}
    return {**weights, **fused(model.spec, weights)}

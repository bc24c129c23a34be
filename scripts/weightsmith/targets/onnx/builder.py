"""Runs ONNX Runtime GenAI's builder, a script, with a few of its methods extended."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import onnx_ir
import torch

from weightsmith.model.row_index import row_hashes
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.targets.onnx.support import MATRIX_ENDING, STORED_ENDING
from weightsmith.targets.upstream import older_spellings

NARROW_TYPES = {torch.bfloat16: onnx_ir.DataType.BFLOAT16, torch.float16: onnx_ir.DataType.FLOAT16}


def build(
    checkpoint: Path,
    folder: Path,
    precision: str,
    provider: str,
    switches: Sequence[str],
    *,
    keeps_stored_types: bool,
    hashes_rows: bool,
) -> dict[str, Array]:
    """Writes the builder's folder. With `hashes_rows`, returns the hashes of each matrix's rows, by its name there.

    With `keeps_stored_types`, a 16-bit matrix is written as it is, and the graph widens it when it is loaded.
    """
    script, hashes = _load_script(), {}

    class Extended:
        def load_weights(self, path: str) -> Any:
            """The builder adds 1 to Gemma's norms in their stored type, and in bfloat16 that loses their last bits."""
            model = super().load_weights(path)  # type: ignore[misc]
            for vector in (values for values in model.parameters() if values.ndim == 1):
                vector.data = vector.data.float()
            return model

        def make_initializer(self: Any, values: Any, /, name: str, **how: Any) -> None:
            """Adds a constant to the graph."""
            add = super().make_initializer  # type: ignore[misc]
            if hashes_rows and name.endswith(MATRIX_ENDING):
                hashes[name] = row_hashes(_as_tensor(values.T, name))
            is_widened = how.get("to") == onnx_ir.DataType.FLOAT and getattr(values, "dtype", None) in NARROW_TYPES
            if keeps_stored_types and is_widened and values.ndim > 1:
                add(values, name + STORED_ENDING, to=NARROW_TYPES[values.dtype])
                self.make_node("Cast", [name + STORED_ENDING], [name], name=f"/{name}/Cast", to=how["to"])
                self.make_value(name, how["to"], shape=list(values.shape))
            else:
                add(values, name, **how)

    # The script picks a class for the architecture by its name there.
    for name, member in list(vars(script).items()):
        if isinstance(member, type) and script.Model in member.__mro__[1:]:
            setattr(script, name, type(name, (Extended, member), {}))
    arguments = (None, str(checkpoint), str(folder), precision, provider, str(folder.with_name("cache")))
    settings = script.parse_extra_options(*arguments, list(switches))
    _respell(settings["hf_details"]["hf_config"])
    script.create_model(*arguments, **settings)
    return hashes


def _load_script() -> Any:
    package = find_spec("onnxruntime_genai")
    assert package is not None and package.origin is not None
    folder = Path(package.origin).with_name("models")
    # It imports its neighbours as top-level modules.
    sys.path.insert(0, str(folder))
    found = spec_from_file_location("genai_builder", folder / "builder.py")
    assert found is not None and found.loader is not None
    found.loader.exec_module(script := module_from_spec(found))
    return script


def _as_tensor(values: Any, name: str) -> Tensor:
    return Tensor(tuple(values.shape), F32, lambda start, stop: values[start:stop].detach().float().numpy(), name)


def _respell(config: Any) -> None:
    for key, value in older_spellings(config.to_dict()).items():
        setattr(config, key, value)
    # The builder takes one rope for all layers, and the sliding ones' base from its older key.
    text = config.get_text_config()
    if full := (getattr(text, "rope_parameters", None) or {}).get("full_attention"):
        text.rope_parameters = config.rope_parameters = full

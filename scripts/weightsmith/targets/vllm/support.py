"""The architectures that can be written for vLLM, and each kind's settings. Needs no numpy, so the host can plan."""

from collections.abc import Sequence
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.grid import Grid
from weightsmith.model.tables import by_model_type

# Each line of the table has a tested miniature. Other architectures may have linear layers under unknown names.
MODEL_TYPES = (*BY_MODEL_TYPE, *by_model_type(Path(__file__).with_suffix(".jsonl")))
# vLLM casts the scales to the model's type, and bfloat16 ones fit float16 too.
INT4_GRID = Grid(64, "bfloat16", signed_scales=True)
NVFP4_GROUP = 16
FLOATS = "bf16"
"""The kind that is not quantised. Only engines are built from it, since `hf` is as good a folder."""
GROUPS = {"int4": INT4_GRID.group, "fp8": 1, "nvfp4": NVFP4_GROUP}
"""What a matrix's width must be a multiple of."""
LAYOUTS = {"int4": "pack-quantized", "fp8": "float-quantized", "nvfp4": "nvfp4-pack-quantized"}
WEIGHTS: dict[str, Json] = {
    "int4": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": INT4_GRID.group},
    "fp8": {"num_bits": 8, "type": "float", "strategy": "channel"},
    "nvfp4": {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": NVFP4_GROUP},
}
FP8_ACTIVATIONS = {"num_bits": 8, "type": "float", "strategy": "token", "symmetric": True, "dynamic": True}


def quantization_config(kind: str, left_float: Sequence[str]) -> Json:
    """Returns what tells a reader how the linear layers are stored, and which stay in floats."""
    group = {
        "targets": ["Linear"],
        "format": LAYOUTS[kind],
        "weights": WEIGHTS[kind] | {"symmetric": True, "dynamic": False},
        "input_activations": FP8_ACTIVATIONS if kind == "fp8" else None,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": LAYOUTS[kind],
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", *left_float],
    }

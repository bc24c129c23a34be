"""What `targets` and `inspect` say of a GGUF type, against llama-quantize and the gguf package."""

import re

import gguf
import pytest

from support import miniatures, oracles
from weightsmith.targets.gguf.kinds import BITS, QUANTIZED, main_type
from weightsmith.targets.gguf.sizes import predicted_bytes
from weightsmith.targets.sizes import weights_of


def test_a_types_bits_are_those_of_its_main_tensor_type():
    for kind, bits in BITS.items():
        values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[main_type(kind.replace("iq3_xs", "iq3_xxs"))]]
        assert bits == 8 * size / values, kind


def test_only_routed_experts_are_predicted_in_mxfp4():
    shapes = {"layers.0.mlp.experts.0.up.weight": (64, 64), "layers.0.mlp.shared_experts.up.weight": (32, 64)}
    assert predicted_bytes("mxfp4_moe", weights_of(shapes, 0)) == (64 * 64 * 4.25 + 32 * 64 * 8.5) / 8


@pytest.mark.containers
@pytest.mark.parametrize("width", [256, 192])
def test_every_predicted_size_is_near_llama_quantizes(normalize, width):
    """The second width is too short for k-quants. With few layers, the first and the last would weigh too much."""
    model = miniatures.llama32(hidden_size=width, head_dim=64, num_hidden_layers=16)
    weights = weights_of({name: each.shape for name, each in model.weights.items()}, model.config["vocab_size"])
    file, misses = normalize(model).gguf("bf16"), {}
    for kind in QUANTIZED:
        said = oracles.llama_cpp("llama-quantize", "--dry-run", file, kind, with_log=True)
        real = float(re.search(r"quant size\s*=\s*([\d.]+) MiB", said)[1]) * 2**20
        ratio = (predicted_bytes(kind, weights) - weights.other_bytes) / real
        if abs(ratio - 1) > 0.07:
            misses[kind] = ratio
    assert not misses

"""Predicts a GGUF file's size from the types that llama-quantize usually chooses."""

from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS
from weightsmith.targets.gguf.kinds import AUTO, BITS, NATIVE, main_type
from weightsmith.targets.sizes import Weights

LAYOUTS = {layout.name: layout for layout in TYPE_LAYOUTS.values()}
# The bits a weight that these mixes add, by giving some matrices a wider type.
EXTRA_BITS = {
    "q2_k": 0.35,
    "q2_k_s": 0.15,
    "q3_k": 0.4,
    "q3_k_m": 0.4,
    "q3_k_l": 0.75,
    "q4_k": 0.3,
    "q4_k_s": 0.05,
    "q4_k_m": 0.3,
    "q5_k": 0.15,
    "q5_k_m": 0.15,
    "iq2_s": 0.1,
    "iq2_m": 0.1,
    "iq3_xs": -0.2,
    "iq3_m": 0.15,
    "iq1_s": 0.1,
}
# What stands in for a type whose blocks don't divide a row. For the types not listed it has 4.5 bits.
FALLBACK_BITS = {"Q4_K": 5.5, "Q5_K": 6, "Q6_K": 8.5}


def predicted_bytes(kind: str, weights: Weights) -> float | None:
    """Returns the file's likely size, and None for gguf-auto, whose size is given."""
    if kind == AUTO:
        return None
    if kind in NATIVE:
        return weights.bytes_at(BITS[kind], BITS[kind])
    if kind == "mxfp4_moe":
        return weights.bytes_at(BITS["q8_0"], BITS["q8_0"]) - weights.experts * (BITS["q8_0"] - BITS[kind]) / 8
    main, extra = main_type(kind), EXTRA_BITS.get(kind, 0)
    layers = sum(count * (_bits(main, width) + extra) for width, count in weights.layers.items())
    has_narrow_head = main.startswith(("IQ1", "IQ2", "IQ3_XXS")) and _fits(main, weights.width)
    head = _bits("Q5_K" if has_narrow_head else "Q6_K", weights.width)
    embedding = 0 if weights.tied else max(_bits(main, weights.width), _bits("Q2_K", weights.width))
    return (layers + weights.table * (head + embedding)) / 8 + weights.other_bytes


def _fits(name: str, width: int) -> bool:
    return width % LAYOUTS[name].block_values == 0


def _bits(name: str, width: int) -> float:
    layout = LAYOUTS[name]
    return 8 * layout.block_bytes / layout.block_values if _fits(name, width) else FALLBACK_BITS.get(name, 4.5)

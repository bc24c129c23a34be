"""The types of GGUF file. Needs no numpy, so the host can plan with it."""

import re

# The fewest bits a weight. llama-quantize gives some tensors a wider type.
BITS = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "q8_0": 8.5,
    "q6_k": 6.5,
    **dict.fromkeys(("q5_k", "q5_k_s", "q5_k_m", "q5_0", "q5_1"), 5.5),
    **dict.fromkeys(("q4_k", "q4_k_s", "q4_k_m", "q4_0", "q4_1", "iq4_nl", "iq4_xs", "mxfp4_moe"), 4.25),
    **dict.fromkeys(("q3_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq3_xxs", "iq3_xs", "iq3_s", "iq3_m"), 3),
    **dict.fromkeys(("q2_k", "q2_k_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "tq2_0"), 2),
    **dict.fromkeys(("iq1_s", "iq1_m", "tq1_0"), 1.5),
}
NATIVE = ("f32", "f16", "bf16", "q8_0")
QUANTIZED = tuple(kind for kind in BITS if kind not in NATIVE)
"""Made by llama-quantize."""
NEED_IMATRIX = ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq3_xxs", "iq3_xs", "q2_k_s")
# What llama-quantize starts from: the model's own float type, so that nothing is rounded twice.
LOSSLESS = "lossless"
# Its mix of types is chosen for the model, to fit a size.
AUTO = "auto"
# These mixes are named for their size, and not for the type that most of their tensors have.
OTHER_MAIN_TYPES = {"iq2_s": "IQ2_XS", "iq2_m": "IQ2_S", "iq3_xs": "IQ3_S", "iq3_m": "IQ3_S", "mxfp4_moe": "MXFP4"}


def main_type(kind: str) -> str:
    return OTHER_MAIN_TYPES.get(kind) or re.sub(r"_K_[SML]$", "_K", kind.upper())

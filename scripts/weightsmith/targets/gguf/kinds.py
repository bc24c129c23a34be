"""The types of GGUF file. Needs no numpy, so the host can plan with it."""

import re

# The bits a weight of the type that most tensors have. llama-quantize gives some a wider one.
BITS = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "q8_0": 8.5,
    "q6_k": 6.5625,
    "q5_1": 6,
    **dict.fromkeys(("q5_k", "q5_k_s", "q5_k_m", "q5_0"), 5.5),
    "q4_1": 5,
    **dict.fromkeys(("q4_k", "q4_k_s", "q4_k_m", "q4_0", "iq4_nl"), 4.5),
    **dict.fromkeys(("iq4_xs", "mxfp4_moe"), 4.25),
    **dict.fromkeys(("q3_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq3_s", "iq3_m"), 3.4375),
    # The first mixes IQ3_S with the second's type.
    **dict.fromkeys(("iq3_xs", "iq3_xxs"), 3.0625),
    **dict.fromkeys(("q2_k", "q2_k_s"), 2.625),
    "iq2_m": 2.5625,
    **dict.fromkeys(("iq2_xs", "iq2_s"), 2.3125),
    **dict.fromkeys(("iq2_xxs", "tq2_0"), 2.0625),
    "iq1_m": 1.75,
    "tq1_0": 1.6875,
    "iq1_s": 1.5625,
}
NATIVE = ("f32", "f16", "bf16", "q8_0")
QUANTIZED = tuple(kind for kind in BITS if kind not in NATIVE)
"""llama-quantize chooses their tensors' types, and rounds them unless our quantiser does."""
NEED_IMATRIX = ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq3_xxs", "iq3_xs", "q2_k_s")
IGNORE_IMATRIX = ("mxfp4_moe", "tq1_0", "tq2_0")
# Our quantiser has no grid for their main types.
WITHOUT_GRID = ("iq1_s", "iq1_m", *IGNORE_IMATRIX)
# What llama-quantize starts from: the model's own float type, so that nothing is rounded twice.
LOSSLESS = "lossless"
# Its mix of types is chosen for the model, to fit a size.
AUTO = "auto"
# Where one run fits several sizes, each follows that in its target's name, as in gguf-auto-71mb.
SIZE_IN_NAME = "[a-z0-9][a-z0-9.-]{0,39}"
# These mixes are named for their size, and not for the type that most of their tensors have.
OTHER_MAIN_TYPES = {"iq2_s": "IQ2_XS", "iq2_m": "IQ2_S", "iq3_xs": "IQ3_S", "iq3_m": "IQ3_S", "mxfp4_moe": "MXFP4"}


def split_size(name: str) -> tuple[str, str]:
    """Returns a target's or a kind's name without the size that ends it, and that size, which may be empty."""
    found = re.fullmatch(f"((?:.+-)?{AUTO})-({SIZE_IN_NAME})", name)
    return (found[1], found[2]) if found else (name, "")


def main_type(kind: str) -> str:
    """Returns ggml's name for the type that most tensors of such a file have, as Q4_K for q4_k_m."""
    return OTHER_MAIN_TYPES.get(kind) or re.sub(r"_K_[SML]$", "_K", kind.upper())

"""The types that gguf-auto may give a tensor."""

from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, TYPE_NUMBERS

# From the narrowest, at 2.06 bits a weight. Below it, a model of a few billion parameters stops making sense.
TYPES = (
    *("IQ2_XXS", "IQ2_XS", "IQ2_S", "Q2_K", "IQ3_XXS", "IQ3_S", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K", "Q4_1"),
    *("Q5_0", "Q5_K", "Q5_1", "Q6_K", "Q8_0"),
)
# A rare token's row never shows in the calibration text, so the measurement can't see these ruin it.
NO_EMBEDDING_TYPES = ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS")
EMBEDDING = "token_embd.weight"


def types_for(name: str, width: int) -> list[str]:
    """Returns the types for a GGUF tensor with rows this long, from the narrowest. Empty unless 32 divides that."""
    fitting = [kind for kind in TYPES if width % TYPE_LAYOUTS[TYPE_NUMBERS[kind]].block_values == 0]
    return [kind for kind in fitting if not (name.endswith(EMBEDDING) and kind in NO_EMBEDDING_TYPES)]

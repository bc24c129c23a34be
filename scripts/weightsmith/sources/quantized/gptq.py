"""GPTQ as AutoGPTQ and GPTQModel save it: codes packed along the inputs, and zeros along the outputs."""

from weightsmith.model.fields import Fields
from weightsmith.model.tensors import Array, Tensor
from weightsmith.sources.quantized import codes
from weightsmith.sources.quantized.codes import WORD_BITS, Module, held, require_fit, unpacked
from weightsmith.sources.quantized.methods import gptq_layout

BITS = (2, 3, 4, 8)


def dequantize(tensors: dict[str, Tensor], settings: Fields) -> None:
    """Replaces the parts of each GPTQ matrix in `tensors` by a lazy float weight."""
    for module in codes.modules_with("qweight", tensors):
        tensors[f"{module.name}.weight"] = _weight(module, settings)


def _weight(module: Module, settings: Fields) -> Tensor:
    packed, zeros, scales = module.take_words("qweight"), module.take_words("qzeros"), module.take("scales")
    groups, outputs = scales.shape
    # By the shapes, since a config may give some layers other bits.
    bits = zeros.shape[1] * WORD_BITS // outputs
    require_fit(zeros, bits in BITS and zeros.shape[0] == groups)
    require_fit(packed, packed.shape[1] == outputs)
    inputs = packed.shape[0] * WORD_BITS // bits
    if module.has("g_idx"):
        indices = module.take("g_idx", 1)
        require_fit(indices, indices.shape == (inputs,))
        of_columns = codes.listed_groups(indices, groups)
    else:
        require_fit(scales, inputs % groups == 0 and not settings.flag("desc_act", False))
        of_columns = codes.even_groups(inputs, inputs // groups)
    # The first layout stores each zero less one.
    offset = 1 if gptq_layout(settings) == "gptq" else 0

    def zero_rows(start: int, stop: int) -> Array:
        rows: Array = (unpacked(held(zeros), bits)[:, start:stop].T + offset) & ((1 << bits) - 1)
        return rows

    return codes.scaled(
        packed,
        (outputs, inputs),
        lambda start, stop: unpacked(held(packed)[:, start:stop].T, bits),
        zero_rows,
        lambda start, stop: held(scales)[:, start:stop].T,
        of_columns,
    )

"""The tensor types that a GGUF file really holds, which need not be the one that it is named for."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from weightsmith.base.errors import readable_shares
from weightsmith.model.gguf.header import TensorEntry, read_header
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes
from weightsmith.targets.format import Contents
from weightsmith.targets.gguf.kinds import AUTO, main_type

# Less than this is a router or a convolution, which llama-quantize leaves wide in any case.
NOTABLE_SHARE = 0.01


def types_and_bits(tensors: Sequence[TensorEntry]) -> tuple[dict[str, float], float]:
    """Returns each type's share of the weights, the largest first, and the bits that a weight takes."""
    weights: Counter[str] = Counter()
    for tensor in tensors:
        weights[TYPE_LAYOUTS[tensor.type].name] += math.prod(tensor.shape)
    shares = {name: count / weights.total() for name, count in weights.most_common()}
    return shares, 8 * sum(stored_bytes(tensor.shape, tensor.type) for tensor in tensors) / weights.total()


def contents(files: Mapping[str, Path], kind: str) -> Contents:
    """Returns each type's share of the weights, with a warning where the type asked for could not be used."""
    tensors = read_header(files[MODEL_FILE])[1]
    shares, bits = types_and_bits(tensors)
    if kind == AUTO:
        return Contents(shares, bits)
    wanted = next(layout for layout in TYPE_LAYOUTS.values() if layout.name == main_type(kind))
    unfit = [tensor for tensor in tensors if len(tensor.shape) > 1 and tensor.shape[-1] % wanted.block_values]
    unfit_share = sum(math.prod(tensor.shape) for tensor in unfit) / sum(math.prod(each.shape) for each in tensors)
    found = f"It holds {readable_shares(shares)}, at {bits:.2f} bits a weight."
    if unfit_share >= NOTABLE_SHARE:
        remedy = (
            " gguf-q4_0, gguf-iq4_nl, gguf-q5_0 and gguf-q8_0 need only multiples of 32."
            if wanted.block_values > 32
            else ""
        )
        warning = (
            f"gguf-{kind} fell back to other types for {unfit_share:.0%} of the weights, since {wanted.name} needs "
            f"rows that are a multiple of {wanted.block_values} long. {found}{remedy}"
        )
        return Contents(shares, bits, [warning])
    if wanted.name not in shares:
        return Contents(
            shares, bits, [f"gguf-{kind} fell back to other types, and has no {wanted.name} tensor. {found}"]
        )
    return Contents(shares, bits)

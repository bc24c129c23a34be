"""The tensor types that a GGUF file really holds, which need not be the one that it is named for."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.errors import readable_shares
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes
from weightsmith.targets.format import Contents
from weightsmith.targets.gguf.kinds import AUTO, main_type

# Less than this is a router or a convolution, which llama-quantize leaves wide in any case.
NOTABLE_SHARE = 0.01


def contents(files: Mapping[str, Path], kind: str) -> Contents:
    """Returns each type's share of the weights, with a warning where the type asked for could not be used."""
    tensors = read_header(files[MODEL_FILE])[1]
    weights: Counter[str] = Counter()
    for tensor in tensors:
        weights[TYPE_LAYOUTS[tensor.type].name] += math.prod(tensor.shape)
    shares = {name: count / weights.total() for name, count in weights.most_common()}
    bits = 8 * sum(stored_bytes(tensor.shape, tensor.type) for tensor in tensors) / weights.total()
    if kind == AUTO:
        return Contents(shares, bits)
    wanted = next(layout for layout in TYPE_LAYOUTS.values() if layout.name == main_type(kind))
    unfit = [tensor for tensor in tensors if len(tensor.shape) > 1 and tensor.shape[-1] % wanted.block_values]
    unfit_share = sum(math.prod(tensor.shape) for tensor in unfit) / weights.total()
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

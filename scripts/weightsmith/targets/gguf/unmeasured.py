"""Finds the matrices that an importance matrix says nothing of. llama-quantize rounds those plainly, and goes on."""

import re
from pathlib import Path

import numpy as np

from weightsmith.base.errors import listing
from weightsmith.model.gguf.header import read_header

# The other tensors of a layer are not multiplied with, or are too small to be quantised.
LAYER_MATRIX = re.compile(r"blk\.\d+\.(attn_(q|k|v|qkv|output)|ffn_(gate|up|down|gate_up)(_exps|_shexp)?)\.weight")


def unmeasured_warnings(model: Path, imatrix: Path) -> list[str]:
    entries, names = {entry.name: entry for entry in read_header(imatrix)[1]}, []
    for tensor in (each for each in read_header(model)[1] if LAYER_MATRIX.fullmatch(each.name)):
        if (entry := entries.get(f"{tensor.name}.counts")) is None:
            names.append(tensor.name)
            continue
        # The tokens that each expert has seen.
        counts = np.fromfile(imatrix, np.float32, int(np.prod(entry.shape)), offset=entry.offset)
        names += [f"expert {number} of {tensor.name}" for number in np.flatnonzero(counts == 0)]
    if not names:
        return []
    return [
        f"{len(names)} matrices are not calibrated, since no token of the text reached them: {listing(names, 3)}. "
        "If they are experts, a longer and more varied text may reach them."
    ]

"""Finds the matrices that an importance matrix says nothing of. llama-quantize rounds those plainly, and goes on."""

from pathlib import Path

import numpy as np

from weightsmith.base.errors import listing
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import COUNTS
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS


def unmeasured_warnings(quantized: Path, imatrix: Path) -> list[str]:
    """Returns a warning that names the layers' quantised matrices and experts that no token reached."""
    entries, names = {entry.name: entry for entry in read_header(imatrix)[1]}, []
    for tensor in read_header(quantized)[1]:
        layout = TYPE_LAYOUTS[tensor.type]
        # Floats and MXFP4 take no notice of an importance matrix.
        if not tensor.name.startswith("blk.") or layout.block_values == 1 or layout.name == "MXFP4":
            continue
        if (entry := entries.get(tensor.name + COUNTS)) is None:
            names.append(tensor.name)
            continue
        # The tokens that each expert has seen.
        counts = np.fromfile(imatrix, np.float32, int(np.prod(entry.shape)), offset=entry.offset)
        unreached = [f"expert {number} of {tensor.name}" for number in np.flatnonzero(counts == 0)]
        names += unreached if counts.any() else [tensor.name]
    if not names:
        return []
    return [
        f"{len(names)} matrices are not calibrated, since no token of the text reached them: {listing(names, 3)}. "
        "If they are experts, a longer and more varied text may reach them."
    ]

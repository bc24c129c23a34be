"""The second moments of each matrix's input: all that calibrated rounding needs to know of a text.

They are kept as a triangle of float16 correlations, which takes about as much disk as the matrices in 16 bits.
"""

from pathlib import Path

import numpy as np

from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F16, F32, Array, array_tensor, raw

READERS = {
    "attention": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "mixed": ("self_attn.o_proj",),
    "mlp": ("mlp.gate_proj", "mlp.up_proj"),
    "gated": ("mlp.down_proj",),
}
"""The matrices of a layer, by the input that they share."""
HEAD_INPUT = "head"


def matrices_by_input(spec: Spec) -> dict[str, list[str]]:
    matrices = {HEAD_INPUT: [EMBEDDING if spec.tied else HEAD]}
    for layer in range(spec.layers):
        for name, modules in READERS.items():
            matrices[f"{layer}.{name}"] = [f"model.layers.{layer}.{module}.weight" for module in modules]
    return matrices


def save_moments(folder: Path, name: str, moments: Array) -> None:
    """Reads only the upper triangle."""
    sizes = np.sqrt(np.diagonal(moments))
    inverse = 1 / np.where(sizes > 0, sizes, 1)
    rows = [(row[n + 1 :] * inverse[n] * inverse[n + 1 :]).astype(F16) for n, row in enumerate(moments)]
    tensors = {"sizes": array_tensor(sizes, name), "correlations": array_tensor(np.concatenate(rows), name)}
    write_safetensors(folder / f"{name}.safetensors", tensors, lambda tensor: [raw(tensor.whole())])


def read_moments(folder: Path, name: str) -> Array:
    stored = read_safetensors(folder / f"{name}.safetensors")
    sizes, triangle = stored["sizes"].whole(), stored["correlations"].whole()
    moments, end = np.eye(len(sizes), dtype=F32), 0
    for n in range(len(sizes)):
        start, end = end, end + len(sizes) - n - 1
        moments[n, n + 1 :] = moments[n + 1 :, n] = triangle[start:end].astype(F32)
    moments *= sizes
    moments *= sizes[:, None]
    return moments

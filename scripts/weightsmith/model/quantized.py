"""Quantised matrices: as the quantiser stores them, and as tensors that can be cut and stacked like any other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.model.grid import Grid
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.tensors import BF16, F16, F32, Array, DType, Tensor, array_tensor, raw

QUANTIZED = "quantized"
"""The role of the quantiser's output among a step's inputs."""
GRID_FILE = "grid.json"
PARTS = ("codes", "scales", "offsets")
CODED: DType = np.dtype([("code", np.uint8), ("scale", F32), ("offset", F32)])
"""The type of a quantised tensor. Each weight brings its group's numbers, so rows and columns move as floats do."""
SMALLEST_SCALES = {F32: 2.0**-60, BF16: 2.0**-60, F16: 2.0**-24}


@dataclass(frozen=True)
class Rounded:
    codes: Array
    """Unsigned, in the shape of the weights."""
    scales: Array
    offsets: Array
    """One for each group, as the scales are."""

    def values(self, grid: Grid) -> Array:
        codes = self.codes.reshape(*self.scales.shape, grid.group)
        return decode(grid, codes, self.scales[..., None], self.offsets[..., None]).reshape(self.codes.shape)


def decode(grid: Grid, codes: Array, scales: Array, offsets: Array) -> Array:
    steps = np.array(grid.levels, F32)[codes] if grid.levels else codes.astype(F32)
    values: Array = scales * steps + offsets if grid.offset == "minimum" else scales * (steps - offsets)
    return values


def from_coded(block: Array, group: int, scale_type: DType) -> Rounded:
    firsts = block[:, ::group]
    return Rounded(np.ascontiguousarray(block["code"]), firsts["scale"].astype(scale_type), firsts["offset"])


def packed(codes: Array) -> Array:
    """Two 4-bit codes a byte along the last axis, the first in the low half."""
    if codes.shape[-1] % 2:
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, 1)])
    pairs: Array = codes[..., ::2] | (codes[..., 1::2] << 4)
    return pairs


def save_rounded(path: Path, matrices: Mapping[str, Rounded]) -> None:
    tensors = {
        f"{name}.{part}": array_tensor(getattr(rounded, part), name)
        for name, rounded in matrices.items()
        for part in PARTS
    }
    write_safetensors(path, tensors, lambda tensor: [raw(tensor.whole())])


def read_grid(folder: Path) -> Grid:
    return Grid(**read_json(folder / GRID_FILE))


def read_quantized(folder: Path | None) -> dict[str, Tensor]:
    """Under Llama's names, with q, k, v, gate and up apart. Empty if there is no such folder."""
    files = sorted(folder.glob("*.safetensors")) if folder else []
    stored = {name: t for path in files for name, t in read_safetensors(path).items()}
    names = [name.removesuffix(".codes") for name in stored if name.endswith(".codes")]
    return {name: _coded_tensor(name, *(stored[f"{name}.{part}"] for part in PARTS)) for name in names}


def _coded_tensor(name: str, codes: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    def read(start: int, stop: int) -> Array:
        block = np.empty((stop - start, scales.shape[1], codes.shape[1] // scales.shape[1]), CODED)
        block["code"] = codes.read(start, stop).reshape(block.shape)
        block["scale"], block["offset"] = scales.read(start, stop)[..., None], offsets.read(start, stop)[..., None]
        return block.reshape(stop - start, -1)

    return Tensor(codes.shape, CODED, read, name)


def decoded(tensor: Tensor, grid: Grid) -> Tensor:
    def read(start: int, stop: int) -> Array:
        block = tensor.read(start, stop)
        return decode(grid, block["code"], block["scale"], block["offset"])

    return Tensor(tensor.shape, F32, read, tensor.origin)

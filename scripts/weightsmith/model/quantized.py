"""Quantised matrices: as the quantiser stores them, and as tensors that can be cut and stacked like any other."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.model.grid import Grid, Scheme, read_scheme
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.slices import stacked, unfused
from weightsmith.model.tensors import BF16, F16, F32, Array, DType, Tensor, array_tensor, raw

# So that a family's code is not in the key of a step that needs none.
if TYPE_CHECKING:
    from weightsmith.model.spec import Spec

QUANTIZED = "quantized"
"""The role of the quantiser's output among a step's inputs."""
SCHEME_FILE = "scheme.json"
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
        """Returns the weights that the codes stand for."""
        codes = self.codes.reshape(*self.scales.shape, grid.group)
        return decode(grid, codes, self.scales[..., None], self.offsets[..., None]).reshape(self.codes.shape)


def decode(grid: Grid, codes: Array, scales: Array, offsets: Array) -> Array:
    """Returns the weights, for scales and offsets that broadcast against the codes."""
    steps = np.array(grid.levels, F32)[codes] if grid.levels else codes.astype(F32)
    values: Array = scales * steps + offsets if grid.offset == "minimum" else scales * (steps - offsets)
    return values


def from_coded(block: Array, group: int, scale_type: DType) -> Rounded:
    """Takes rows of the type `CODED` apart, with one scale and offset a group."""
    firsts = block[:, ::group]
    return Rounded(np.ascontiguousarray(block["code"]), firsts["scale"].astype(scale_type), firsts["offset"])


def packed(codes: Array) -> Array:
    """Returns two 4-bit codes a byte along the last axis, the first in the low half."""
    if codes.shape[-1] % 2:
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, 1)])
    pairs: Array = codes[..., ::2] | (codes[..., 1::2] << 4)
    return pairs


def save_rounded(path: Path, matrices: Mapping[str, Rounded]) -> None:
    """Writes the matrices' codes, scales and offsets to one safetensors file."""
    tensors = {
        f"{name}.{part}": array_tensor(getattr(rounded, part), name)
        for name, rounded in matrices.items()
        for part in PARTS
    }
    write_safetensors(path, tensors, lambda tensor: [raw(tensor.whole())])


def part_name(name: str, number: int) -> str:
    """Returns the name for one run of a tensor's rows that was rounded apart from the others, such as an expert."""
    return f"{name}#{number}"


def save_scheme(folder: Path, scheme: Scheme) -> None:
    """Notes beside the codes what they were rounded for."""
    write_json(folder / SCHEME_FILE, asdict(scheme))


def read_grid(folder: Path) -> Grid:
    """Returns the grid that a folder's codes lie on."""
    return read_scheme(read_json(folder / SCHEME_FILE)).grid


def read_quantized(folder: Path | None, apart_as: "Spec | None" = None) -> dict[str, Tensor]:
    """Returns the codes as matrices, and none if there is no such folder.

    They have the names of the target's tensor map, and without one those of `projection_map`. `apart_as` cuts a
    family's fused matrices into q, k, v, gate and up, and leaves out those which the scheme keeps wide.
    """
    if folder is None or not folder.exists():
        return {}
    stored = {name: t for path in sorted(folder.glob("*.safetensors")) for name, t in read_safetensors(path).items()}
    parts: dict[str, dict[int, Tensor]] = {}
    for each in (name.removesuffix(".codes") for name in stored if name.endswith(".codes")):
        name, _, number = each.partition("#")
        parts.setdefault(name, {})[int(number or 0)] = _coded_tensor(name, *(stored[f"{each}.{p}"] for p in PARTS))
    codes = {name: stacked([own[number] for number in sorted(own)]) for name, own in parts.items()}
    if apart_as is None:
        return codes
    scheme = read_scheme(read_json(folder / SCHEME_FILE))
    return {
        name: tensor
        for name, tensor in unfused(apart_as, codes).items()
        if scheme.covers(name.removesuffix(".weight"), tensor.shape[1], tied=apart_as.tied)
    }


def _coded_tensor(name: str, codes: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    def read(start: int, stop: int) -> Array:
        block = np.empty((stop - start, scales.shape[1], codes.shape[1] // scales.shape[1]), CODED)
        block["code"] = codes.read(start, stop).reshape(block.shape)
        block["scale"], block["offset"] = scales.read(start, stop)[..., None], offsets.read(start, stop)[..., None]
        return block.reshape(stop - start, -1)

    return Tensor(codes.shape, CODED, read, name)


def decoded(tensor: Tensor, grid: Grid) -> Tensor:
    """Returns a tensor of the type `CODED` as float32 weights."""

    def read(start: int, stop: int) -> Array:
        block = tensor.read(start, stop)
        return decode(grid, block["code"], block["scale"], block["offset"])

    return Tensor(tensor.shape, F32, read, tensor.origin)

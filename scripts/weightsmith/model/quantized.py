"""Quantised matrices: as the quantiser stores them, and as tensors that can be cut and stacked like any other."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.model.grid import Grid, Plan, matches_any
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.slices import stacked, unfused
from weightsmith.model.tensors import BF16, F16, F32, Array, DType, Tensor, array_tensor, raw

# So that a family's code is not in the key of a step that needs none.
if TYPE_CHECKING:
    from weightsmith.model.spec import Spec

QUANTIZED = "quantized"
"""The role of the quantiser's output among a step's inputs."""
PLAN = "plan"
"""The role of a folder that holds only a plan."""
PLAN_FILE = "plan.json"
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
    """One for each group, as the scales are. In a block, both are the products that are in effect."""
    blocks: Array | None = None
    """For a grid with blocks, `[rows, blocks, 2]`: each one's `d`, and its `dmin` or 0."""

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
    # As 16-bit words, since taking every second byte is four times as slow.
    words = np.ascontiguousarray(codes, np.uint8).view("<u2")
    pairs: Array = (words | words >> 4).astype(np.uint8)
    return pairs


def save_rounded(path: Path, matrices: Mapping[str, Rounded]) -> None:
    """Writes the matrices' codes, scales, offsets and any block scales to one safetensors file."""
    tensors = {
        f"{name}.{part}": array_tensor(values, name)
        for name, rounded in matrices.items()
        for part, values in vars(rounded).items()
        if values is not None
    }
    write_safetensors(path, tensors, lambda tensor: [raw(tensor.whole())])


def part_name(name: str, number: int) -> str:
    """Returns the name for one run of a tensor's rows that was rounded apart from the others, such as an expert."""
    return f"{name}#{number}"


def save_plan(folder: Path, plan: Mapping[str, Grid], wide: Sequence[str] = ()) -> None:
    """Writes each matrix's grid. `wide` is a scheme's, which can keep a part of a fused matrix off its grid."""
    write_json(folder / PLAN_FILE, {"grids": {name: asdict(grid) for name, grid in plan.items()}, "wide": list(wide)})


def read_plan(folder: Path) -> Plan:
    """Returns each matrix's grid, by the names that `read_quantized` gives without a spec."""
    return {name: Grid(**fields) for name, fields in read_json(folder / PLAN_FILE)["grids"].items()}


def read_quantized(folder: Path | None, apart_as: "Spec | None" = None) -> dict[str, Tensor]:
    """Returns the codes as matrices, and none if there is no such folder.

    They have the names of the target's tensor map, and without one those of `projection_map`. `apart_as` cuts a
    family's fused matrices into q, k, v, gate and up, and leaves out those which the plan keeps wide.
    """
    if folder is None or not folder.exists():
        return {}
    codes = {
        name: stacked([_coded_tensor(name, *(run[part] for part in PARTS)) for run in runs])
        for name, runs in stored_runs(folder).items()
    }
    return _apart(codes, folder, apart_as) if apart_as else codes


def read_decoded(folder: Path, apart_as: "Spec | None" = None) -> dict[str, Tensor]:
    """Returns the float32 weights that the codes stand for, under the names that `read_quantized` gives."""
    plan = read_plan(folder)
    weights = {name: decoded(codes, plan[name]) for name, codes in read_quantized(folder).items()}
    return _apart(weights, folder, apart_as) if apart_as else weights


def stored_runs(folder: Path) -> dict[str, list[dict[str, Tensor]]]:
    """Returns each matrix as the runs of its rows that were saved apart, in order, each with `Rounded`'s fields."""
    runs: dict[str, dict[int, dict[str, Tensor]]] = {}
    for path in sorted(folder.glob("*.safetensors")):
        for stored_as, tensor in read_safetensors(path).items():
            run, _, part = stored_as.rpartition(".")
            name, _, number = run.partition("#")
            runs.setdefault(name, {}).setdefault(int(number or 0), {})[part] = tensor
    return {name: [own[number] for number in sorted(own)] for name, own in runs.items()}


def _apart(matrices: Mapping[str, Tensor], folder: Path, spec: "Spec") -> dict[str, Tensor]:
    wide = read_json(folder / PLAN_FILE)["wide"]
    return {
        name: tensor
        for name, tensor in unfused(spec, matrices).items()
        if not matches_any(name.removesuffix(".weight"), wide, tied=spec.tied)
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

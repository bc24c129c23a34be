"""The step that finds out which tensor llama.cpp's converter makes of which, and what it does to it.

The converter is run on stand-ins whose values are labels: of their tensor, their row or their column. Where the labels
end up says where each weight goes. An entry counts only once it has given the converter's real output, in full.
"""

import math
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.converted import COMPUTED_FILE
from weightsmith.model.tensor_map import Mapped, Piece, TensorMap, as_indices, mapped_tensor, save_map, unchanged
from weightsmith.model.tensors import BF16, F16, F32, Array, Tensor, widened
from weightsmith.targets.gguf.converter import Converter
from weightsmith.targets.gguf.support import UPSTREAM_CONVERTER
from weightsmith.targets.upstream import converting

PROBES = ("one", "tensor", "row", "column")
# The converter may divide, or multiply twice, where a piece multiplies once.
SCALING_ERROR = 2**-21


def run(job: Job) -> None:
    """Writes the map, and a GGUF with the converter's keys and the tensors that it computes."""
    checkpoint = job.inputs / "checkpoint"
    model = read_any_checkpoint(checkpoint)
    with converting("gguf", UPSTREAM_CONVERTER, model, job.params, holds_vision=True):
        converter = Converter(checkpoint, model, job.params)
        tensor_map, exact = trace(converter, model.tensors)
        converter.write_computed(job.output / COMPUTED_FILE, leave_out=exact)
    save_map(job.output, tensor_map)


def trace(converter: Converter, checkpoint: Mapping[str, Tensor]) -> tuple[TensorMap, set[str]]:
    """Returns the map, and the names of the tensors that it gives bit for bit."""
    floats = {name: tensor for name, tensor in checkpoint.items() if tensor.dtype in (F32, F16, BF16)}
    tensor_map, changed = _find_renamed(converter, floats)
    exact = {name for name, mapped in tensor_map.items() if mapped.pieces}
    labels = [_probe(converter, floats, probe, changed) for probe in PROBES]
    outputs = converter.outputs()
    for name in (name for name in changed if all(name in each for each in labels)):
        mapped = Mapped(tensor_map[name].shape, _pieces(floats, *(each[name] for each in labels)))
        if mapped.pieces:
            found, wanted = mapped_tensor(mapped, floats), outputs.pop(name).values()
            if _gives(found, wanted):
                tensor_map[name] = mapped
                exact.add(name)
            elif any(piece.scale != 1 for piece in mapped.pieces) and _gives(found, wanted, SCALING_ERROR):
                tensor_map[name] = mapped
    return tensor_map, exact


def _find_renamed(converter: Converter, floats: Mapping[str, Tensor]) -> tuple[TensorMap, list[str]]:
    """Maps the tensors that equal the one that was read for them, as most do. Also returns those to be probed."""
    outputs, tensor_map, changed = converter.outputs(), {}, []
    progress = Progress("following the converter", len(outputs))
    for name in list(outputs):
        output, reads = outputs.pop(name), len(converter.read)
        tensor_map[name] = Mapped(output.shape)
        if output.is_float32:
            values, read = output.values(), converter.read[reads:]
            if len(read) == 1 and read[0] in floats and _gives(floats[read[0]], values):
                tensor_map[name] = unchanged(read[0], output.shape)
            # A row of one value can't show which way it was read.
            elif output.shape and output.shape[-1] > 1:
                changed.append(name)
            del values
        progress.advance()
    return tensor_map, changed


def _gives(tensor: Tensor, wanted: Array, tolerance: float = 0) -> bool:
    is_close = partial(np.allclose, rtol=tolerance, atol=0) if tolerance else np.array_equal
    return tensor.shape == wanted.shape and all(
        is_close(widened(tensor.read(start, stop)), wanted[start:stop]) for start, stop in tensor.spans()
    )


@dataclass(frozen=True)
class _Labels:
    """What is kept of one output of a probe."""

    first: Array
    last: Array
    """The two ends of each row."""
    lines: dict[int, Array]
    """The whole rows whose labels vary, wherever they differ from the row before."""

    @classmethod
    def of(cls, values: Array) -> "_Labels":
        rows = values.reshape(-1, values.shape[-1])
        first, last = rows[:, 0].copy(), rows[:, -1].copy()
        return cls(first, last, {row: rows[row].copy() for row in _changes(first, last) if first[row] != last[row]})

    def line(self, row: int) -> Array:
        return self.lines[max(start for start in self.lines if start <= row)]


def _changes(*series: Array) -> list[int]:
    """Returns 0, and each place at which any of the series differs from the place before."""
    differs = np.any([each[1:] != each[:-1] for each in series], axis=0)
    return [0, *(np.flatnonzero(differs) + 1).tolist()]


def _probe(converter: Converter, floats: Mapping[str, Tensor], probe: str, names: list[str]) -> dict[str, _Labels]:
    def stand_in(number: int, tensor: Tensor) -> Array:
        values = np.empty((math.prod(tensor.shape[:-1]), tensor.shape[-1]), F32)
        rows, columns = np.indices(values.shape, sparse=True)
        values[:] = {"one": 1, "tensor": number, "row": rows, "column": columns}[probe]
        return values

    stand_ins: dict[str, Callable[[], Array]] = {
        name: partial(stand_in, number, tensor) for number, (name, tensor) in enumerate(floats.items())
    }
    try:
        outputs = converter.outputs(stand_ins)
        return {name: _Labels.of(outputs.pop(name).values()) for name in names if name in outputs}
    except (AssertionError, ValueError):
        # A converter that checks its weights' values refuses labels. Its own values are stored then.
        traceback.print_exc()
        return {}


def _pieces(
    floats: Mapping[str, Tensor], ones: _Labels, tensors: _Labels, rows: _Labels, columns: _Labels
) -> tuple[Piece, ...]:
    """Reads the pieces from the labels. Returns none where these are no places in the checkpoint."""
    names, transposed = list(floats), rows.first != rows.last
    if not np.array_equal(transposed, columns.first == columns.last):
        return ()
    ends = np.where(transposed, [rows.first, rows.last], [columns.first, columns.last])
    pieces = []
    for start, stop in pairwise([*_changes(ones.first, tensors.first, transposed, *ends), len(transposed)]):
        scale, is_transposed = float(ones.first[start]), bool(transposed[start])
        if not (number := _places(tensors.first[start : start + 1], scale, len(names))):
            return ()
        source = floats[names[number[0]]]
        axes = [(rows, math.prod(source.shape[:-1])), (columns, source.shape[-1])]
        (down, height), (along, width) = axes[::-1] if is_transposed else axes
        own_rows, own_columns = _places(down.first[start:stop], scale, height), _places(along.line(start), scale, width)
        if not (own_rows and own_columns):
            return ()
        pieces.append(Piece(names[number[0]], as_indices(own_rows), as_indices(own_columns), is_transposed, scale))
    return tuple(pieces)


def _places(labels: Array, scale: float, count: int) -> list[int]:
    """Returns the labels as they were before scaling, or none unless all lie between 0 and `count`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        places = np.rint(labels.astype(float) / scale)
    return places.astype(int).tolist() if np.all((places >= 0) & (places < count)) else []

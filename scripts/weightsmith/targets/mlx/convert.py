"""The step that writes the canonical checkpoint as a folder for mlx-lm."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.grid import Grid
from weightsmith.model.names import CONFIG
from weightsmith.model.native import read_with_family
from weightsmith.model.projections import with_experts_apart
from weightsmith.model.quantized import PARTS, QUANTIZED, Rounded, packed, read_quantized
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import BF16, F32, Array, Tensor, array_tensor, mapped_blocks, widened
from weightsmith.quantize.kept import with_kept_codes
from weightsmith.quantize.plain import round_with_minimum
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.context import cut_context_notes, within_window
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import write_in_order
from weightsmith.targets.mlx import support
from weightsmith.targets.mlx.config import mlx_config
from weightsmith.targets.mlx.layout import KEPT_IN_FLOATS, WEIGHTS_FILE, Placed, layout_of, part_names
from weightsmith.targets.refusals import TEXT_ONLY, no_native_writer, refuse_losing_vision
from weightsmith.targets.side_files import copy_side_files

WORD = np.dtype("<u4")
LONG_FACTORS = (
    "mlx-lm takes LongRoPE's long factors for short texts too, where the source takes its short ones. The figures "
    "include that."
)


def run(job: Job) -> None:
    """Writes the language model, with its matrices and its embedding on MLX's affine grid."""
    notes = write_mlx(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    leave_notes(StepNotes(artifact=notes))


def write_mlx(checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None) -> list[str]:
    """Writes the folder, and returns what the user should know about it."""
    model, kind = _read(checkpoint, params), params["kind"]
    given, grid = with_experts_apart(model), support.grid_of(kind)
    layout = layout_of(given, model.spec.model_type)
    matrices = {name: given[name] for placed in layout.values() if placed.has_codes for name in placed.sources}
    matrices |= with_kept_codes(read_quantized(quantized), matrices, grid, threads)
    tensors: dict[str, Tensor] = {}
    for name, placed in layout.items():
        if placed.has_codes:
            parts = _parts([matrices[each] for each in placed.sources], placed, grid, threads)
            tensors |= dict(zip(part_names(name), parts, strict=True))
        else:
            tensors[name] = _in_floats(name, [given[each] for each in placed.sources], placed)
    progress = Progress(f"writing mlx-{kind}", len(tensors))
    write_in_order(folder / WEIGHTS_FILE, tensors, progress, framework="mlx")
    write_json(folder / CONFIG, mlx_config(read_json(checkpoint / CONFIG), model, kind))
    copy_side_files(checkpoint, folder, generation=True)
    for path in checkpoint.glob("*.jinja"):
        shutil.copyfile(path, folder / path.name)
    floats = [
        name for name, each in tensors.items() if name in layout and not layout[name].has_codes and _is_wide(name, each)
    ]
    notes = [f"{len(floats)} matrices stay in 16 bits, since their rows are not a multiple of {grid.group}."]
    return (notes if floats else []) + _notes_on_context(model)


def _read(checkpoint: Path, params: Json) -> AnyModel:
    """The plan refuses the same, but it knows no config behind a URL."""
    model = read_with_family(checkpoint)
    if model.embeds or model.spec.model_type not in support.MODEL_TYPES:
        raise no_native_writer(model.spec)
    support.refuse_inexpressible(model.spec, params["kind"], None)
    if model.has_vision and not params[TEXT_ONLY]:
        refuse_losing_vision()
    return model


def _is_wide(name: str, tensor: Tensor) -> bool:
    return len(tensor.shape) == 2 and not KEPT_IN_FLOATS.fullmatch(name)


def _notes_on_context(model: AnyModel) -> list[str]:
    if not isinstance(spec := model.spec, Spec):
        return []
    if spec.rope.kind == "longrope":
        return [LONG_FACTORS]
    return cut_context_notes(support.RUNTIME, spec, within_window(spec))


def _in_floats(name: str, sources: Sequence[Tensor], placed: Placed) -> Tensor:
    tensor = sources[0]
    if placed.is_stack:
        tensor = replace(tensor, shape=(len(sources), *tensor.shape), read=partial(_stacked, sources, Tensor.whole))
    if placed.has_one_added:
        tensor = array_tensor(widened(tensor.whole()) + 1, tensor.origin)
    if placed.is_convolution:
        tensor = array_tensor(np.ascontiguousarray(tensor.whole().swapaxes(1, 2)), tensor.origin)
    # mlx-lm computes the decay in float32.
    return narrowed(tensor, F32 if name.endswith("A_log") else BF16, "Its weights are damaged.")


def _stacked(matrices: Sequence[Tensor], values_of: Callable[[Tensor], Array], start: int, stop: int) -> Array:
    return np.stack([values_of(matrix) for matrix in matrices[start:stop]])


def _parts(matrices: Sequence[Tensor], placed: Placed, grid: Grid, threads: int) -> list[Tensor]:
    """Returns the packed codes, the scales and the biases of one matrix, or of a stack of experts."""
    (rows, width), stack = matrices[0].shape, tuple(matrices)

    def part(number: int, columns: int, dtype: np.dtype[np.generic]) -> Tensor:
        def read(start: int, stop: int) -> Array:
            return _rounded(stack, grid.bits, threads)[number].reshape(shape)[start:stop]

        shape = (len(stack), rows, columns) if placed.is_stack else (rows, columns)
        return Tensor(shape, dtype, read, matrices[0].origin)

    return [part(0, width * grid.bits // 32, WORD), *(part(number, width // grid.group, BF16) for number in (1, 2))]


@lru_cache(maxsize=1)
def _rounded(matrices: tuple[Tensor, ...], bits: int, threads: int) -> list[Array]:
    """Only the last one is held, for its scales and biases to follow its codes."""

    def work(block: Array) -> Rounded:
        rounded = round_with_minimum(block, support.GROUP, bits, BF16)
        codes = packed(rounded.codes) if bits == 4 else rounded.codes
        return replace(rounded, codes=np.ascontiguousarray(codes).view(WORD))

    blocks = [block for matrix in matrices for block in mapped_blocks(matrix, work, threads)]
    return [np.concatenate([getattr(block, part) for block in blocks]) for part in PARTS]

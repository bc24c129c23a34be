"""The step that writes a GGUF file, and any projector, with llama.cpp's own converter."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.errors import listing
from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.foreign import has_projector
from weightsmith.model.gguf.converted import is_always_quantized, read_converted
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.projector import projector_file, projector_kind
from weightsmith.model.tensor_map import MAP, as_matrix
from weightsmith.model.tensors import BF16, F16, F32, Tensor, array_tensor, cast, same_values
from weightsmith.quantize.kept import may_lie_on
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.context import cut_context_notes
from weightsmith.targets.gguf.converter import Converter
from weightsmith.targets.gguf.kept import holds, overwrite
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.modelfile import modelfile, ollama_remarks, prompt_format
from weightsmith.targets.gguf.projector import write_projector
from weightsmith.targets.gguf.sampling import sampling_warnings
from weightsmith.targets.gguf.support import UPSTREAM_CONVERTER
from weightsmith.targets.upstream import converting

NARROW_KINDS = {BF16: "bf16", F16: "f16"}
MTP_TENSOR = re.compile(r"\bmtp\.")
WITHOUT_MTP = (
    "The layers for multi-token prediction are left out. They only speed up `--spec-type draft-mtp`, and older "
    "llama.cpp may not load a file that has them. To keep them, set options.gguf.mtp."
)


def run(job: Job) -> None:
    """Writes the model's file and any projector, and notes which of the source's tensors reached neither."""
    checkpoint, kind = job.inputs / "checkpoint", job.params["kind"]
    model = read_any_checkpoint(checkpoint)
    converter = Converter(checkpoint, model, job.params)
    with converting("gguf", UPSTREAM_CONVERTER, model, job.params, holds_vision=has_projector(model)):
        if kind == LOSSLESS:
            converted = read_converted(job.inputs / MAP, model.tensors)
            converter.write_lossless(job.output / MODEL_FILE, _exact_in_16_bits(converted.tensors))
        else:
            converter.write_model(job.output / MODEL_FILE, kind)
        if kind == "q8_0" and any(map(_may_have_codes, model.tensors.values())):
            _keep_codes(converter, job.output / MODEL_FILE, job.threads)
        if has_projector(model) and not model.vision:
            converter.write_projector(job.output / projector_file(projector_kind(kind)), projector_kind(kind))
    if model.vision:
        write_projector(model.vision, job.output, kind, job.threads)
    version = (Path(sys.prefix) / "llamacpp-version").read_text()
    title = f"{UPSTREAM_CONVERTER}, from llama-cpp-python {version}"
    notes, unread = cut_context_notes("llama.cpp", model.spec, converter.shortened_context), converter.unread()
    if converter.left_out_mtp:
        notes, unread = [*notes, WITHOUT_MTP], [name for name in unread if not MTP_TENSOR.search(name)]
    for_ollama = modelfile(model)
    leave_notes(
        StepNotes(
            converter=title,
            artifact=[*ollama_remarks(for_ollama), *notes],
            warnings=[*_left_out(unread), *sampling_warnings(model)],
            modelfile=for_ollama,
            prompt_format=prompt_format(model),
        )
    )


def _may_have_codes(tensor: Tensor) -> bool:
    """Returns whether a matrix seems to lie on Q8_0's grid, as it is or transposed, as the converter may store it."""
    if len(tensor.shape) < 2 or tensor.dtype not in (F32, F16, BF16) or not tensor.size:
        return False
    matrix, grid = as_matrix(tensor), ALL_GRIDS["Q8_0"]
    first_columns = matrix.read(0, min(grid.group, matrix.shape[0])).T
    return may_lie_on(matrix, grid) or may_lie_on(array_tensor(first_columns, tensor.origin), grid)


def _keep_codes(converter: Converter, path: Path, threads: int) -> None:
    """Converts each of the file's Q8_0 tensors once more, to floats, and writes the codes of those that have any."""
    outputs = converter.outputs()
    for name, place in read_gguf(path).tensors.items():
        # Taken out, since an output holds its values once they have been asked for.
        output = outputs.pop(name)
        if place.type.name == "Q8_0" and output.is_float32:
            tensor = array_tensor(output.values(), name)
            if holds(place.type.name, tensor, threads):
                overwrite(place, tensor, threads)


def _exact_in_16_bits(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Returns a 16-bit kind for each matrix that loses nothing in it, whatever the converter has done to it.

    The tensors that llama-quantize may leave alone stay in float32, since it would pass their type on.
    """
    kinds = {}
    for name, tensor in tensors.items():
        if is_always_quantized(name, tensor.shape):
            for dtype, kind in NARROW_KINDS.items():
                if tensor.dtype == dtype or (tensor.dtype == F32 and same_values(tensor, cast(tensor, dtype))):
                    kinds[name] = kind
                    break
    return kinds


def _left_out(names: list[str]) -> list[str]:
    if not names:
        return []
    print("Left out:", *names, sep="\n  ")
    return [
        f"llama.cpp's converter leaves out {len(names)} of the source's tensors: {listing(names, 6)}. "
        "The log of that step names them all."
    ]

"""The step that writes the canonical checkpoint as a GGUF file, a block of rows at a time."""

from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from gguf import LlamaFileType as FileType

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.model.gguf.names import MODEL_FILE, gguf_name, is_interleaved
from weightsmith.model.native import Model
from weightsmith.model.tensor_map import Mapped, TensorMap, as_indices, mapped_tensor, unchanged
from weightsmith.model.tensors import BF16, F16, F32, array_tensor, halves_to_pairs
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.context import cut_context_notes
from weightsmith.targets.gguf.container import TYPES, Writer, write_file
from weightsmith.targets.gguf.description import add_origin, name_of
from weightsmith.targets.gguf.encoding import stored_type
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.modelfile import modelfile, ollama_remarks, prompt_format
from weightsmith.targets.gguf.projector import write_projector
from weightsmith.targets.gguf.sampling import add_sampling, sampling_warnings
from weightsmith.targets.gguf.settings import add_settings, rope_tensors
from weightsmith.targets.gguf.support import longest_context
from weightsmith.targets.gguf.vocabulary import add_vocabulary
from weightsmith.targets.language_model import read_language_model

FLOAT_KINDS = {F32: "f32", F16: "f16", BF16: "bf16"}


def run(job: Job) -> None:
    """Writes the model's file and any projector, and leaves the Modelfile and any remarks as notes."""
    model = read_language_model(job.inputs / "checkpoint", job.params, holds_vision=True)
    kind = job.params["kind"]
    write_gguf(model, job.output / MODEL_FILE, kind, job.threads, job.params)
    if model.vision:
        write_projector(model.vision, job.output, kind, job.threads)
    for_ollama = modelfile(model)
    context_notes = cut_context_notes("llama.cpp", model.spec, longest_context(model.spec))
    leave_notes(
        StepNotes(
            artifact=[*context_notes, *ollama_remarks(for_ollama)],
            warnings=sampling_warnings(model),
            modelfile=for_ollama,
            prompt_format=prompt_format(model),
        )
    )


def _widest_kind(model: Model) -> str:
    dtypes = {tensor.dtype for tensor in model.tensors.values() if len(tensor.shape) > 1}
    return FLOAT_KINDS[dtypes.pop()] if len(dtypes) == 1 else "f32"


def native_map(model: Model) -> TensorMap:
    """Returns the file's tensors in their order. All are only renamed, but for the rows of q and k in some families."""
    spec = model.spec
    tensor_map = {name: Mapped(values.shape) for name, values in rope_tensors(spec.rope).items()}
    for name, tensor in model.tensors.items():
        mapped = unchanged(name, tensor.shape)
        if is_interleaved(spec, name):
            places = halves_to_pairs(array_tensor(np.arange(tensor.shape[0]), name), spec.head_dim).whole().tolist()
            (piece,), order = mapped.pieces, as_indices(places)
            # A bias is one row.
            piece = replace(piece, rows=order) if len(tensor.shape) > 1 else replace(piece, columns=order)
            mapped = Mapped(tensor.shape, (piece,))
        tensor_map[gguf_name(name)] = mapped
    return tensor_map


def write_gguf(
    model: Model, path: Path, kind: str, threads: int, params: Json | None = None, *, only_computed: bool = False
) -> None:
    """Writes the language model. With `only_computed`, it leaves out the tensors that come from the checkpoint."""
    wanted, file_type = TYPES[_widest_kind(model) if kind == LOSSLESS else kind]
    writer = Writer(path, model.spec.family.gguf_architecture)
    _add_identity(writer, model, file_type, params or {})
    add_settings(writer, model.spec)
    add_vocabulary(writer, model, model.spec.vocab_size)
    add_sampling(writer, model)
    tensors = {name: array_tensor(values, name) for name, values in rope_tensors(model.spec.rope).items()}
    if not only_computed:
        tensors |= {name: mapped_tensor(each, model.tensors) for name, each in native_map(model).items() if each.pieces}
    typed = {
        name: (each, stored_type(each, TYPES[FLOAT_KINDS[each.dtype]][0] if kind == LOSSLESS else wanted))
        for name, each in tensors.items()
    }
    write_file(writer, typed, kind, threads)


def _add_identity(writer: gguf.GGUFWriter, model: Model, file_type: FileType, params: Json) -> None:
    size = gguf.size_label(model.spec.parameters, 0, 0, 0)
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_name(name_of(model, params, f"{model.spec.family.model_type} {size}"))
    writer.add_size_label(size)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_origin(writer, model, params)

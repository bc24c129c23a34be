"""The step that writes the canonical checkpoint as a GGUF file, a block of rows at a time."""

from pathlib import Path

import gguf
from gguf import LlamaFileType as FileType

from weightsmith.model.checkpoint import Model
from weightsmith.model.gguf.names import DEQUANTIZED_KEY, MODEL_FILE, gguf_name, is_interleaved
from weightsmith.model.tensors import BF16, F16, F32, Tensor, array_tensor, halves_to_pairs
from weightsmith.step import Job
from weightsmith.targets.gguf.container import TYPES, Writer, write_file
from weightsmith.targets.gguf.encoding import stored_type
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.projector import write_projector
from weightsmith.targets.gguf.settings import add_settings, rope_tensors
from weightsmith.targets.gguf.vocabulary import add_vocabulary, model_name
from weightsmith.targets.language_model import read_language_model


def run(job: Job) -> None:
    model = read_language_model(job.inputs / "checkpoint", job.params, holds_vision=True)
    kind = job.params["kind"]
    write_gguf(model, job.output / MODEL_FILE, _lossless_kind(model) if kind == LOSSLESS else kind, job.threads)
    if model.vision:
        write_projector(model.vision, job.output, kind, job.threads)


def _lossless_kind(model: Model) -> str:
    dtypes = {tensor.dtype for tensor in model.tensors.values() if len(tensor.shape) > 1}
    return {F32: "f32", F16: "f16", BF16: "bf16"}[dtypes.pop()] if len(dtypes) == 1 else "f32"


def _file_tensors(model: Model) -> dict[str, Tensor]:
    spec = model.spec
    tensors = {name: array_tensor(values, name) for name, values in rope_tensors(spec.rope).items()}
    for name, tensor in model.tensors.items():
        tensors[gguf_name(name)] = halves_to_pairs(tensor, spec.head_dim) if is_interleaved(spec, name) else tensor
    return tensors


def write_gguf(model: Model, path: Path, kind: str, threads: int) -> None:
    wanted, file_type = TYPES[kind]
    writer = Writer(path, model.spec.family.gguf_architecture)
    _add_identity(writer, model, file_type)
    add_settings(writer, model.spec)
    add_vocabulary(writer, model, model.spec.vocab_size)
    tensors = {name: (tensor, stored_type(tensor, wanted)) for name, tensor in _file_tensors(model).items()}
    write_file(writer, tensors, kind, threads)


def _add_identity(writer: gguf.GGUFWriter, model: Model, file_type: FileType) -> None:
    """Describes the model by its content, so that the bytes do not depend on what a user calls it."""
    size = gguf.size_label(model.spec.parameters, 0, 0, 0)
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_name(model_name(f"{model.spec.family.model_type} {size}", model.tokenizer))
    writer.add_size_label(size)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if model.dequantized_from:
        writer.add_string(DEQUANTIZED_KEY, model.dequantized_from)

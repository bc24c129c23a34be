"""A GGUF file's tensors, each with its type's rounding, beside those that it should hold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import gguf

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.formats.gguf.rounding import has_importance_matrix, rounding_of
from weightsmith.model.gguf.converted import Converted
from weightsmith.model.gguf.file import Dequantize, GgufFile
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.gguf.names import ROPE_TENSORS, gguf_name, is_interleaved
from weightsmith.model.spec import Spec
from weightsmith.model.tensor_map import as_matrix, reshaped
from weightsmith.model.tensors import Tensor, pairs_to_halves
from weightsmith.records.verdict import Verdict

T = TypeVar("T")


def check_file_tensors(
    file: GgufFile, converted: Converted, job: Job, verdict: Verdict, dequantize: Dequantize, *, with_rope: bool = True
) -> None:
    """Holds the file's tensors against any codes among the job's inputs, and against the unrounded conversion."""
    wanted = in_shapes_of(file, converted.tensors)
    stored = held_to_codes(stored_tensors(file, dequantize), None, job.inputs, verdict)
    stored = {name: replace(each, grid=ALL_GRIDS.get(file.tensors[name].type.name)) for name, each in stored.items()}
    if not with_rope:
        wanted, stored = without_rope(wanted), without_rope(stored)
    check_tensors(wanted, stored, verdict, job.threads)


def stored_tensors(file: GgufFile, dequantize: Dequantize = gguf.dequantize) -> dict[str, Stored]:
    """Returns the file's tensors by their GGUF names."""
    # Our own calibration earns no wider bound here. Only the matrices that hold its codes get one, from that check.
    weighted = has_importance_matrix(file)
    return {
        name: Stored(name, each.decoded(dequantize), rounding_of(each.type, weighted=weighted))
        for name, each in file.tensors.items()
    }


def in_shapes_of(file: GgufFile, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors without the leading axes of length 1 that the file leaves out.

    llama-quantize drops those, and so writes the gate of Qwen's shared expert as a vector.
    """
    tensors = dict(wanted)
    for name in wanted.keys() & file.tensors.keys():
        own, shape = wanted[name].shape, file.tensors[name].shape
        if own != shape and own == (1,) * (len(own) - len(shape)) + shape:
            tensors[name] = reshaped(as_matrix(wanted[name]), shape)
    return tensors


def without_rope(tensors: Mapping[str, T]) -> dict[str, T]:
    """Returns all but the tensors of rope factors, for a file whose rotary frequencies are compared as settings."""
    return {name: tensor for name, tensor in tensors.items() if name not in ROPE_TENSORS}


def canonical_tensors(file: GgufFile, spec: Spec) -> dict[str, Stored]:
    """Returns a family's tensors under the canonical names, with their rows in the canonical order."""
    names, stored = {gguf_name(name): name for name in spec.shapes()}, {}
    for label, entry in without_rope(stored_tensors(file)).items():
        name = names.get(label, label)
        is_paired = label in names and is_interleaved(spec, name)
        stored[name] = replace(entry, tensor=pairs_to_halves(entry.tensor, spec.head_dim)) if is_paired else entry
    return dict(sorted(stored.items()))

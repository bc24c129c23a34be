"""A GGUF file's tensors under the canonical names, with their rows in the canonical order."""

from dataclasses import replace

from weightsmith.evaluate.checks.tensors import Stored
from weightsmith.evaluate.formats.gguf.rounding import has_importance_matrix, rounding_of
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.gguf.names import ROPE_TENSORS, gguf_name, is_interleaved
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import pairs_to_halves


def as_stored(file: GgufFile, label: str) -> Stored:
    # Our own calibration earns no wider bound here. Only the matrices that hold its codes get one, from that check.
    rounding = rounding_of(file.tensors[label].type, weighted=has_importance_matrix(file))
    return Stored(label, file.tensors[label].decoded(), rounding)


def stored_tensors(file: GgufFile, spec: Spec) -> dict[str, Stored]:
    names = {gguf_name(name): name for name in spec.shapes()}
    stored = {}
    for label in file.tensors.keys() - ROPE_TENSORS:
        name, entry = names.get(label, label), as_stored(file, label)
        if label in names and is_interleaved(spec, name):
            entry = replace(entry, tensor=pairs_to_halves(entry.tensor, spec.head_dim))
        stored[name] = entry
    return dict(sorted(stored.items()))

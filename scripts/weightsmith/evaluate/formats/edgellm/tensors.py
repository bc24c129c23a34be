"""Finds every weight of the source in Edge-LLM's export, without knowing its architecture.

The exporter keeps the names of 4-bit matrices and of experts. It stacks the other matrices and folds the vectors into
new constants, so those are looked for by their values. Only the graph's logits show that they are in the right place.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from weightsmith.base.step import Progress
from weightsmith.evaluate.checks.tensors import CHECK, Stored, nearest, searched_4_bits
from weightsmith.evaluate.formats.edgellm.graph import Export
from weightsmith.evaluate.formats.edgellm.plugins import FLOAT16_EXPERTS, KERNEL_GROUP, SWIGLU, named_matrices
from weightsmith.evaluate.metrics.layers import row_blocks
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.grid import Grid
from weightsmith.model.names import HEAD
from weightsmith.model.projections import OTHER_PART, with_experts_apart
from weightsmith.model.row_index import RowIndex, row_hashes
from weightsmith.model.slices import transposed
from weightsmith.model.tensors import F16, F32, Array, Tensor, widened
from weightsmith.records.verdict import CheckFailed, Verdict

Form = Callable[[Array], Array]
IN_LAYER = re.compile(r"\blayers\.\d+\..*")
# A value is rounded to float16 before the exporter changes it, and again afterwards.
TWO_ROUNDINGS, SMALLEST_FLOAT16 = 2**-10 * 1.01, 2**-24
VECTOR_FORMS: tuple[Form, ...] = (
    lambda values: values,
    # A norm that is stored as its distance from 1, a decay rate stored as its logarithm, and a router's scale.
    lambda values: 1 + values,
    lambda values: -np.exp(values),
    lambda values: values / math.sqrt(values.size),
)


def language_model_tensors(model: AnyModel) -> dict[str, Tensor]:
    """Returns the source's tensors with each expert's apart, less any vision part and layers that draft tokens."""
    return {name: tensor for name, tensor in with_experts_apart(model).items() if not OTHER_PART.search(name)}


def stored_by_name(export: Export, source: Mapping[str, Tensor]) -> dict[str, Stored]:
    """Returns the matrices that plugins hold, decoded, by their names in the source."""
    names = {found[0]: name for name in source if (found := IN_LAYER.search(name))}
    stored = {}
    for node in export.nodes:
        rounding = nearest(F16) if node.kind == FLOAT16_EXPERTS else searched_4_bits(KERNEL_GROUP)
        grid = None if node.kind == FLOAT16_EXPERTS else Grid(KERNEL_GROUP, F16.name)
        for module, matrix in named_matrices(node):
            found = IN_LAYER.search(f"{module}.weight")
            stored[names.get(found[0], module) if found else module] = Stored(matrix.origin, matrix, rounding, grid)
    return stored


def check_by_values(export: Export, source: Mapping[str, Tensor], verdict: Verdict) -> None:
    """Fails unless each of these tensors is in the export: a matrix row by row, and a vector or a table as a whole."""
    rows = RowIndex(dict(_float_matrices(export)), F16)
    used = {name for node in export.nodes for name in node.inputs}
    vectors = [t.whole().astype(F32) for name, t in export.constants.items() if name in used and len(t.shape) == 1]
    embedding, *others = (_source_of(table, source, export) for table in export.tables)
    # A tied embedding must be in the graph too, as its head.
    tables = [embedding, *others] if any(name.endswith(HEAD) for name in source) else others
    progress = Progress("finding the tensors", len(source))
    for name, tensor in source.items():
        if len(tensor.shape) == 1:
            _find_vector(name, widened(tensor.whole()), vectors)
        elif name not in tables:
            hashes = row_hashes(tensor, F16)
            if (lost := np.flatnonzero(~rows.has(hashes))).size:
                detail = f"{lost.size} of the {len(hashes)} rows of {name} are not in the export. One is {lost[0]}."
                raise CheckFailed(CHECK, detail)
        progress.advance()
    verdict.passed(
        "unnamed tensors", f"{len(source)} tensors are found in the export by their values, as float16 holds them."
    )


def _float_matrices(export: Export) -> Iterator[tuple[str, Tensor]]:
    """Yields those that operators use, with a row for each output."""
    for node in export.nodes:
        has_columns = node.kind in ("MatMul", "Gemm") and not node.attributes.get("transB")
        for name in node.inputs if node.kind not in SWIGLU else ():
            tensor = export.constants.get(name)
            if tensor and len(tensor.shape) > 1 and tensor.size and tensor.dtype in (F16, F32):
                yield name, transposed(tensor) if has_columns else tensor


def _is_rounded(given: Array, wanted: Array, floor: float = SMALLEST_FLOAT16) -> bool:
    return given.shape == wanted.shape and bool(
        (np.abs(given - wanted) <= TWO_ROUNDINGS * np.abs(wanted) + floor).all()
    )


def _find_vector(name: str, values: Array, vectors: list[Array]) -> None:
    # The exporter drops a multiplication by 1.
    if values.size == 1 and values[0] == 1:
        return
    with np.errstate(over="ignore"):
        forms = [form(each) for each in (values, values.astype(F16).astype(F32)) for form in VECTOR_FORMS]
    is_whole = any(_is_rounded(vector, form) for form in forms for vector in vectors)
    if not is_whole and not (values.size > 1 and any(_is_part_of(vector, values) for vector in vectors)):
        raise CheckFailed(CHECK, f"No constant of the export has the values of {name}.")


def _is_part_of(vector: Array, values: Array) -> bool:
    """The biases of stacked matrices are joined too."""
    starts = np.flatnonzero(vector == values[:1].astype(F16))
    return any(_is_rounded(vector[start : start + values.size], values) for start in starts)


def _source_of(table: Tensor, source: Mapping[str, Tensor], export: Export) -> str:
    """Returns the name of the source's table, into which the exporter may have folded a scale."""
    scales = (1, math.sqrt(export.config["hidden_size"]), math.sqrt(export.config["ple_hidden_size"]))

    def holds(tensor: Tensor, scale: float) -> bool:
        floor = SMALLEST_FLOAT16 * (1 + scale)
        return all(_is_rounded(given, wanted * scale, floor) for _, wanted, given in row_blocks(tensor, table))

    for name, tensor in source.items():
        if "embed" in name and tensor.shape == table.shape and any(holds(tensor, scale) for scale in scales):
            return name
    raise CheckFailed(CHECK, f"{table.origin} is none of the source's embeddings.")
